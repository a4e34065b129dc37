# shellcheck shell=bash
# Slurm's control plane, on host ctl, set up as Slinky 1.2.1 does.

CTL_POD=slurm-controller-0
# Slinky 1.3 names the pod so.
CTL_POD_DNS=$CTL_POD.slurm-controller-internal.slurm
CTL_SERVICE_DNS=slurm-controller.slurm
CTL_HOSTS_LINE="10.77.0.2 $CTL_POD_DNS $CTL_SERVICE_DNS"

make_slurm_files() {
    head -c 1024 /dev/urandom >"$SHARED/slurm.key"
    head -c 1024 /dev/urandom >"$SHARED/jwt.key"
    cp "$HERE/slinky.sh" "$SHARED/"
    # slinky.sh goes by the headings. The Controller in slinky-objects.yaml has the same extraConf.
    cat >"$SHARED/slurm.conf" <<END
ClusterName=slurm_slurm
SlurmUser=slurm
SlurmctldHost=$CTL_POD($CTL_SERVICE_DNS)
SlurmctldPort=6817
StateSaveLocation=/var/spool/slurmctld/slurm_slurm
SlurmdUser=root
SlurmdPort=6818
SlurmdSpoolDir=/var/spool/slurmd
MaxNodeCount=1024
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmSchedLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
AuthType=auth/slurm
CredType=cred/slurm
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=/etc/slurm/jwt.key
AuthInfo=use_client_ids
SlurmctldParameters=enable_configless,reconfig_on_restart
AccountingStorageType=accounting_storage/none
### NODESET & PARTITION ###
NodeSet=cpu Feature=cpu
PartitionName=cpu Nodes=cpu Default=YES
NodeSet=gpu Feature=gpu
PartitionName=gpu Nodes=gpu
### EXTRA CONFIG ###
GresTypes=gpu
ProctrackType=proctrack/linuxproc
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
END
    # Slinky says cgroup/v2, but that plugin refuses a hybrid kernel and needs controllers.
    echo CgroupPlugin=disabled >"$SHARED/cgroup.conf"
}

prepare_ctl() {
    local file disk=$RUN/ctl/disk
    mkdir -p "$disk"/{etc/slurm,var/spool}
    for file in slurm.key jwt.key; do install -m 600 -o 401 -g 401 "$SHARED/$file" "$disk/etc/slurm/"; done
    cp "$SHARED"/{slurm,cgroup}.conf "$disk/etc/slurm/"
    install -d -o 401 -g 401 "$disk"/var/{spool/slurmctld{,/slurm_slurm},log/slurm}
    echo "$CTL_HOSTS_LINE" >>"$disk/etc/hosts"
    enable_unit ctl /usr/lib/systemd/system/slurmctld.service
    # In place of Debian's unit, which would run as root. Like its pod, it has only two of the files.
    add_unit ctl slurmrestd <<'END'
[Service]
User=nobody
RuntimeDirectory=slurmrestd-etc
ExecStartPre=+nsenter -t 1 -m install -m 600 -o nobody /etc/slurm/slurm.conf /etc/slurm/slurm.key /run/slurmrestd-etc/
BindReadOnlyPaths=/run/slurmrestd-etc:/etc/slurm
Environment=SLURM_JWT=daemon SLURMRESTD_SECURITY=disable_unshare_files,disable_unshare_sysv
ExecStart=/usr/sbin/slurmrestd -s openapi/slurmctld 10.77.0.2:6820
END
}

await_slurm() {
    on ctl systemctl start slurmctld slurmrestd || die "$(on ctl journalctl -n 20 -u slurmctld -u slurmrestd)"
    await on ctl bash -c ': </dev/tcp/10.77.0.2/6817 && : </dev/tcp/10.77.0.2/6820'
    await on ctl scontrol ping
}

# A key is replaced, or removed by an empty value; those that may repeat are added.
set_slurm_conf() {
    local setting key conf
    conf=$(on ctl cat /etc/slurm/slurm.conf)
    for setting in "$@"; do
        [[ $setting =~ ^([[:alnum:]]+)= ]] || die "not KEY=VALUE: $setting"
        key=${BASH_REMATCH[1]}
        [[ ${key,,} =~ ^(nodeset|nodename|partitionname)$ ]] || conf=$(grep -vi "^$key=" <<<"$conf")
        [[ $setting == "$key=" ]] || conf+=$'\n'$setting
    done
    on ctl bash /lab/slinky.sh set-conf <<<"$conf"
    # As Slinky does; reconfig_on_restart carries the change to each slurmd.
    on ctl systemctl stop slurmctld
    await_slurm
}

# What an administrator does without the agent.
join_by_hand() {
    # --conf-server only fetches slurm.conf; after that slurmd dials the names written in it.
    on "$1" sh -es <<END
install -m 600 -o slurm -g slurm /lab/slurm.key /etc/slurm/slurm.key
echo $CTL_HOSTS_LINE >>/etc/hosts
echo 'SLURMD_OPTIONS="-Z --conf-server 10.77.0.2 --conf Features=cpu"' >/etc/default/slurmd
systemctl enable --quiet --now slurmd
END
    await on ctl sh -c "sinfo -hn $1 -o %T | grep -x idle"
}
