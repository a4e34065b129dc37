# shellcheck shell=bash
# A host is systemd in its own namespaces, on an overlay whose upper layer is the host's disk.

# Where a binary that is built for coverage counts its lines.
PROFILE_VARIABLE=LLVM_PROFILE_FILE=/opt/profiles/lab-%m%c.profraw
# Kubernetes' programs would spend a quarter of their time collecting garbage.
GO_VARIABLES=(GOGC=400 GOMEMLIMIT=6GiB)

check_host() {
    [[ $1 != *' '* && " kube ctl ${WORKERS[*]} " == *" $1 "* ]] || die "no host $1; there are kube ctl ${WORKERS[*]}"
}

host_number() {
    case $1 in
    kube) echo 1 ;;
    ctl) echo 2 ;;
    *) echo $((10 + ${1#n})) ;;
    esac
}

# Sets PID to the process that holds the namespaces of $1, if that runs program $2. The checks keep
# nsenter out of a reused pid, and out of a booting host whose root is still this machine's.
find_holder() {
    local program cgroups
    {
        read -r PID <"$RUN/$1/pid" && read -r program <"/proc/$PID/comm" &&
            mapfile -t cgroups <"/proc/$PID/cgroup"
    } 2>/dev/null || return 1
    [[ $program == "$2" && "${cgroups[*]}/" == *"/${CGROUP##*/}/$1/"* ]]
}

is_on() { find_holder "$1" systemd; }

on() {
    is_on "$1" || die "$1 is powered off"
    local env=(PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/opt/kube/bin:/opt/pods/bin HOME=/root LANG=C.UTF-8)
    env+=("${GO_VARIABLES[@]}")
    [[ $1 != kube ]] || env+=(KUBECONFIG=/lab/admin.kubeconfig)
    [[ ! -t 1 ]] || env+=("TERM=${TERM:-dumb}")
    [[ -z $PROFILES ]] || env+=("$PROFILE_VARIABLE")
    # A shutdown stops every process for a moment. nsenter would stop with its child and never be woken,
    # so timeout, with no limit, makes the child and waits for it.
    nsenter --no-fork -t "$PID" -a /usr/bin/timeout --foreground 0 /usr/bin/env -i "${env[@]}" "${@:2}"
}

find_switch() { find_holder switch sleep || die "the lab's switch is gone; run down, then up"; }

# launch NAME CMD...: starts CMD in NAME's cgroup. It ends with the lab's time even if the keeper is killed.
launch() {
    mkdir -p "$CGROUP/$1"
    (
        echo 0 >"$CGROUP/$1/cgroup.procs"
        exec setsid --fork timeout -s KILL $((DEADLINE + 30 - EPOCHSECONDS)) "${@:2}"
    ) </dev/null &>"$RUN/$1/boot.log" 9>&-
}

kill_cgroup() {
    [[ -d $1 ]] || return 0
    echo 1 >"$1/cgroup.kill"
    await grep -q 'populated 0' "$1/cgroup.events"
    find "$1" -depth -type d -delete
}

# The bridge has a namespace of its own, so that any host can lose power.
start_switch() {
    mkdir -p "$RUN/switch"
    # shellcheck disable=SC2016 # the inner shell expands them
    launch switch unshare --net sh -ec \
        'ip link add switch up type bridge; echo $$ >"$0"; exec sleep infinity' "$RUN/switch/pid"
    await find_holder switch sleep
}

# A layer under every disk. It masks the units that would touch the real kernel or only slow a boot.
make_base_layer() {
    local unit units=$RUN/base/etc/systemd/system
    mkdir -p "$units" "$RUN/base"/{lab,opt/{kube,pods,net,burn-in,admin,profiles}}
    for unit in {console-getty,getty-static,ldconfig,kmod-static-nodes,modprobe@}.service \
        systemd-{firstboot,binfmt,sysctl,random-seed,pstore,journal-catalog-update,update-done,sysusers}.service \
        {dev-hugepages,sys-fs-fuse-connections,sys-kernel-{config,debug,tracing}}.mount \
        proc-sys-fs-binfmt_misc.automount {fstrim,dpkg-db-backup}.timer; do
        ln -s /dev/null "$units/$unit"
    done
    printf '[Manager]\nDefaultEnvironment=%s\n' "${GO_VARIABLES[*]} ${PROFILES:+${PROFILE_VARIABLE//%/%%}}" |
        install -D -m 644 /dev/stdin "$units.conf.d/lab.conf"
}

# write_disk HOST PATH [INSTALL-OPTION...]: writes stdin to the disk of a host that is off.
write_disk() { install -D -m 644 "${@:3}" /dev/stdin "$RUN/$1/disk$2"; }

# add_unit HOST NAME: writes stdin as a service and enables it.
add_unit() {
    write_disk "$1" "/etc/systemd/system/$2.service"
    enable_unit "$1" "/etc/systemd/system/$2.service"
}

enable_unit() {
    mkdir -p "$RUN/$1/disk/etc/systemd/system/multi-user.target.wants"
    ln -s "$2" "$RUN/$1/disk/etc/systemd/system/multi-user.target.wants/"
}

format_disk() {
    local dir=$RUN/$1 hostname=$1 uuid
    [[ $1 != ctl ]] || hostname=$CTL_POD
    rm -rf "$dir/disk" "$dir/used"
    mkdir -p "$dir"/{disk/etc,root,class,firmware/dmi/id}
    echo "$hostname" >"$dir/disk/etc/hostname"
    printf '127.0.0.1 localhost\n10.77.0.%s %s\n' "$(host_number "$1")" "$hostname" >"$dir/disk/etc/hosts"
    read -r uuid </proc/sys/kernel/random/uuid
    echo "${uuid//-/}" >"$dir/disk/etc/machine-id"
    # The DMI UUID belongs to the board, so it outlives the disk.
    [[ -e $dir/firmware/dmi/id/product_uuid ]] ||
        install -m 400 /proc/sys/kernel/random/uuid "$dir/firmware/dmi/id/product_uuid"
    case $1 in
    kube) prepare_kube ;;
    ctl) if has_slinky; then prepare_slurm_client; else prepare_ctl; fi ;;
    esac
}

# Runs as PID 1 of the new namespaces.
init() {
    local host=$1 switch=$2 dir=$RUN/$1 number pid folder class
    number=$(host_number "$host")
    # /proc is still the machine's, so this is the pid as seen from outside.
    read -r pid _ </proc/self/stat
    echo "$pid" >"$dir/pid"

    # A fixed MAC keeps the neighbours' ARP entries true across a reboot.
    nsenter --net="/proc/$switch/ns/net" ip link add "$host" up master switch type veth \
        peer eth0 address "$(printf '02:77:00:00:00:%02x' "$number")" netns 1
    printf 'addr add 10.77.0.%s/24 dev eth0\nlink set eth0 up\n' "$number" | ip -batch -
    ! has_slinky || route_to_slinky_node "$host"

    # "volatile" skips syncs, which would wait for everything else on this machine's disk.
    rm -rf "$dir/work"
    mkdir "$dir/work"
    mount -t overlay overlay "$dir/root" \
        -o "lowerdir=$RUN/base:$ROOTFS,upperdir=$dir/disk,workdir=$dir/work,index=off,volatile"
    cd "$dir/root" || exit
    mount --bind "$SHARED" lab
    mount --bind -o ro "$SNA_LAB/kube" opt/kube
    [[ ! -d $POD_TOOLS ]] || mount --bind -o ro "$POD_TOOLS" opt/pods
    [[ ! -d $(net_tools) ]] || mount --bind -o ro "$(net_tools)" opt/net
    [[ ! -d $(burn_in_tools) ]] || mount --bind -o ro "$(burn_in_tools)" opt/burn-in
    [[ ! -d $(admin_tools) || ! -d opt/admin ]] || mount --bind -o ro "$(admin_tools)" opt/admin
    [[ -z $PROFILES ]] || mount --bind "$PROFILES" opt/profiles
    # An empty file there is the mount point that install left.
    [[ ! -f ./$AGENT || -s ./$AGENT ]] || mount --bind -o ro "$SHARED/bin/slurm-node-agent" "./$AGENT"

    # Read-only, or systemd would apply its sysctls to the real kernel and wait for udev.
    mount -t proc proc proc
    mount --bind -o ro proc/sys proc/sys
    mount -t sysfs -o ro sysfs sys
    cat /proc/sys/kernel/random/uuid >"$dir/boot_id"
    mount --bind -o ro "$dir/boot_id" proc/sys/kernel/random/boot_id
    # Nothing can be added to sysfs, so two folders are rebuilt: the host's DMI files, and the real device classes.
    for folder in class devices/virtual; do
        mount -t tmpfs -o mode=755 tmpfs "$dir/class"
        cp -a "$dir/firmware/dmi" "$dir/class/"
        for class in net block infiniband nvme drm hwmon; do
            [[ ! -d sys/$folder/$class ]] || mount --bind -o X-mount.mkdir "sys/$folder/$class" "$dir/class/$class"
        done
        mount --move "$dir/class" "sys/$folder"
    done
    # systemd 258 needs cgroup2 here. No controllers are delegated, which it accepts.
    mount -t cgroup2 cgroup2 sys/fs/cgroup

    mount -t tmpfs -o mode=755 tmpfs dev
    cp -a /dev/{null,zero,full,random,urandom,tty} dev/
    mkdir dev/pts
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    ln -s pts/ptmx dev/ptmx

    # Not chroot: nsenter would land outside it.
    pivot_root . mnt
    hash -r
    PATH=/usr/sbin:/usr/bin
    umount -l /mnt
    exec setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-audit_control,-audit_read \
        env -i container=sna-lab /usr/lib/systemd/systemd
}

uptime_seconds() {
    local uptime
    read -r uptime _ </proc/uptime
    echo "${uptime%.*}"
}

# Slurm sees a reboot when a node's boot time is after its last answer. Both are whole seconds, and the
# boot time can be rounded down by one, so a host has to boot two seconds after it went off.
boot_would_be_noticed() {
    (($(sed -n 's/^btime //p' /proc/stat) + $(uptime_seconds) >= $(<"$RUN/$1/off_at") + 2))
}

has_booted_or_died() {
    [[ $(<"$CGROUP/$1/cgroup.events") != *'populated 0'* ]] || return 0
    is_on "$1" && [[ -S /proc/$PID/root/run/dbus/system_bus_socket ]]
}

power_on() {
    # A host that shut itself down leaves its cgroup and link behind.
    [[ ! -d $CGROUP/$1 ]] || power_off "$1"
    [[ ! -e $RUN/$1/off_at ]] || await boot_would_be_noticed "$1"
    rm -f "$RUN/$1/off_at"
    find_switch
    launch "$1" unshare --fork --kill-child --pid --mount --net --uts --ipc --cgroup \
        --time --boottime "-$(uptime_seconds)" "$SELF" _init "$1" "$PID"
    await has_booted_or_died "$1"
    is_on "$1" || die "$1 did not boot:"$'\n'"$(<"$RUN/$1/boot.log")"
    # Not the whole boot: a test may want to look at a service that cannot start.
    on "$1" systemctl start dbus.service
}

power_off() {
    [[ -d $CGROUP/$1 ]] || return 0
    # The link goes first: after a power cut, peers get no FIN.
    find_switch
    nsenter -t "$PID" -n ip link delete "$1" 2>/dev/null || true
    kill_cgroup "$CGROUP/$1"
    rm -f "$RUN/$1/pid"
    [[ ! -d $RUN/$1/disk/var/spool/slurmd ]] || echo "$EPOCHSECONDS" >"$RUN/$1/off_at"
}

reset_host() {
    [[ $1 != kube ]] || die "kube holds the cluster's objects; use fresh"
    power_off "$1"
    format_disk "$1"
    power_on "$1"
    [[ $1 != ctl ]] || has_slinky || await_slurm
}

swap_board() {
    [[ $1 == n* ]] || die "only a worker's board can be swapped"
    power_off "$1"
    install -m 400 /proc/sys/kernel/random/uuid "$RUN/$1/firmware/dmi/id/product_uuid"
    power_on "$1"
}

# clone_host HOST FROM: the copy keeps its own board and address. FROM may be running.
clone_host() {
    check_host "$2"
    [[ $1 == n* && $2 == n* && $1 != "$2" ]] || die "a clone takes two different workers"
    power_off "$1"
    # A file that FROM renames under the copy fails it, so it is tried again.
    await copy_disk "$2" "$1"
    power_on "$1"
}

copy_disk() { rm -rf "$RUN/$2/disk" && cp -a "$RUN/$1/disk" "$RUN/$2/disk"; }
