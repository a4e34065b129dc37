# shellcheck shell=bash
# Slinky's real operator and chart in place of the stand-in, if SNA_SLINKY_MANAGER and SNA_SLINKY_CHART name them.
# n1 is the one Kubernetes Node, and ctl is only a client of Slurm.

SLINKY_NODE=n1
SLINKY_CONDA_PACKAGES=(coredns kubernetes-helm=3.19)

wants_slinky() { [[ -n ${SNA_SLINKY_MANAGER:-}${SNA_SLINKY_CHART:-} ]]; }
has_slinky() { [[ -d $SHARED/slinky ]]; }
slinky_crds() { echo "${SNA_SLINKY_CRDS:-$SNA_SLINKY_CHART/../slurm-operator-crds/templates}"; }

check_slinky_paths() {
    [[ -f ${SNA_SLINKY_MANAGER:-} && -x $SNA_SLINKY_MANAGER ]] ||
        die "SNA_SLINKY_MANAGER must be the path of the program \"manager\" of Slinky's slurm-operator"
    [[ -f ${SNA_SLINKY_CHART:-}/Chart.yaml ]] || die "SNA_SLINKY_CHART must be the folder of Slinky's chart \"slurm\""
    [[ -f $(slinky_crds)/slinky.slurm.net_controllers.yaml ]] ||
        die "Slinky's CRDs are not in $(slinky_crds); set SNA_SLINKY_CRDS to their folder"
    [[ $(suite) == forky ]] || die "Slinky's operator needs SNA_SLURM=26.05"
}

# Both are named after their content, like the root file system.
slinky_tools() { echo "$SNA_LAB/slinky-$(cksum <<<"${SLINKY_CONDA_PACKAGES[*]}" | cut -d' ' -f1)"; }
slurm_image() {
    local recipe
    recipe=$(rootfs && declare -f make_slurm_image && cat "$HERE/slinky/entrypoint.sh")
    echo "$SNA_LAB/slurm-image-$(cksum <<<"$recipe" | cut -d' ' -f1).tar"
}

build_slinky() {
    exec 8>"$SNA_LAB/build-slinky.lock"
    flock 8
    [[ -d $(slinky_tools) ]] || fetch_slinky_tools
    [[ -e $(slurm_image) ]] || make_slurm_image
    exec 8>&-
}

fetch_slinky_tools() {
    local new=$SNA_LAB/slinky.tmp packages=("${SLINKY_CONDA_PACKAGES[@]}") proxy=$SNA_LAB/kube/bin/kube-proxy
    command -v micromamba >/dev/null || die "the lab needs micromamba to fetch CoreDNS and Helm 3 from conda-forge"
    if [[ ! -x $proxy ]]; then
        packages+=("kubernetes-node=${KUBE_VERSION%.*}")
        proxy=$new/conda/bin/kube-proxy
    fi
    rm -rf "$new"
    mkdir -p "$new/bin"
    micromamba create -qy -r "$new/mamba" -p "$new/conda" -c conda-forge "${packages[@]}"
    cp -L "$proxy" "$new/conda/bin/coredns" "$new/bin/"
    cp -L "$new/conda/bin/helm" "$new/bin/helm3"
    rm -rf "$new"/{mamba,conda}
    mv "$new" "$(slinky_tools)"
}

# One image for all of Slinky's containers, made of the hosts' own Debian and Slurm.
make_slurm_image() {
    local root=$SNA_LAB/slurm-image.tmp
    rm -rf --one-file-system "$root"
    mkdir -p "$root"/{run,var/spool/slurmd}
    install -d -m 1777 "$root/tmp"
    # Only /usr is linked, since files in /etc are changed below.
    cp -al "$(rootfs)/usr" "$root/"
    cp -a "$(rootfs)"/{etc,bin,sbin,lib*} "$root/"
    rm -rf "$root"/usr/{bin/etcd*,{bin,sbin}/mariadb*,lib/systemd,share/{locale,man,mariadb}}
    sed -i 's/^hosts:.*/hosts: files dns/' "$root/etc/nsswitch.conf"
    install "$HERE/slinky/entrypoint.sh" "$root/"
    # Slinky's reconfigure sidecar starts tini, whose options this has too.
    install "$(pod_tools)/bin/catatonit" "$root/usr/bin/tini"
    "$REPO/packaging/image/archive.sh" "$root" slurm:lab "$(dpkg --print-architecture)" \
        '{"Entrypoint": ["tini", "--", "/entrypoint.sh"], "Env": ["PATH=/usr/sbin:/usr/bin"]}' "$root.tar"
    rm -rf --one-file-system "$root"
    mv "$root.tar" "$(slurm_image)"
}

stage_slinky() {
    local staged=$SHARED/slinky
    mkdir -p "$SHARED/images"
    cp -r "$HERE/slinky" "$staged"
    cp -al "$(slinky_tools)/bin" "$staged/"
    ln "$(slurm_image)" "$SHARED/images/slurm.tar"
    install "$SNA_SLINKY_MANAGER" "$staged/bin/manager"
    cp -rL "$SNA_SLINKY_CHART" "$staged/chart"
    install -D -m 644 -t "$staged/crds" "$(slinky_crds)"/slinky.slurm.net_*.yaml
}

# kube and ctl find Services as a pod does. The workers cannot.
use_cluster_dns() {
    printf 'nameserver 10.77.0.1\nsearch svc.cluster.local\n' | write_disk "$1" /etc/resolv.conf
    sed 's/^hosts:.*/hosts: files dns/' "$ROOTFS/etc/nsswitch.conf" | write_disk "$1" /etc/nsswitch.conf
}

# The tests' own view of Slurm. It signs with a JWT, so that it works whatever happens to slurm.key.
prepare_slurm_client() {
    local program
    use_cluster_dns ctl
    write_disk ctl /etc/slurm/slurm.conf <<'END'
ClusterName=slurm_slurm
SlurmctldHost=slurm-controller-0(slurm-controller.slurm)
SlurmUser=slurm
AuthType=auth/slurm
AuthAltTypes=auth/jwt
CredType=cred/slurm
END
    for program in scontrol sinfo squeue sbatch scancel sdiag; do
        write_disk ctl "/usr/local/bin/$program" -m 755 <<END
#!/bin/sh
read -r SLURM_JWT </lab/slinky/root.jwt
export SLURM_JWT
exec /usr/bin/$program "\$@"
END
    done
}

# For a host that boots. Only kube and ctl reach the addresses of Services.
route_to_slinky_node() {
    local number
    number=$(host_number "$SLINKY_NODE")
    [[ $1 == "$SLINKY_NODE" ]] || ip route add "10.244.$number.0/24" via "10.77.0.$number"
    [[ $1 == n* ]] || ip route add 10.96.0.0/24 via "10.77.0.$number"
}

start_slinky() {
    on kube bash /lab/slinky/cluster.sh start-operator
    start_kubelet "$SLINKY_NODE"
    on "$SLINKY_NODE" bash /lab/slinky/services.sh
    on kube bash /lab/slinky/cluster.sh install-slurm
    install_product
    on kube bash /lab/slinky/cluster.sh await-slurm
    await on ctl scontrol ping
}

# What "install kube" does here: the controller is a pod of the product's chart.
install_chart() {
    stage_chart
    on "$SLINKY_NODE" ctr -n k8s.io images import --local /lab/images/slurm-node-agent.tar >/dev/null
    on kube bash /lab/slinky/cluster.sh install-agent
}
