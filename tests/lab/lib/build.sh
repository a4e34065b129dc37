# shellcheck shell=bash
# Fetches what the lab runs, once.

KUBE_VERSION=1.34.3
KUBE_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl)
ROOTFS_PACKAGES=(
    systemd systemd-sysv dbus mount passwd iproute2 procps curl jq nftables hwloc-nox etcd-server libfaketime socat
    rpm libseccomp2
    slurmd slurmctld slurmrestd slurm-client slurm-wlm-jwt-plugin
    sackd slurmdbd slurm-wlm-mysql-plugin mariadb-server-core
)
DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Named after its packages, so that a change to them builds a new one.
rootfs() { echo "$SNA_LAB/rootfs-$(suite)-$(cksum <<<"${ROOTFS_PACKAGES[*]}" | cut -d' ' -f1)"; }

build() {
    local suite
    suite=$(suite)
    exec 8>"$SNA_LAB/build.lock"
    flock 8
    install_tools
    [[ -x $SNA_LAB/kube/bin/kubelet ]] || fetch_kubernetes
    [[ -d $(rootfs) ]] || make_rootfs "$suite"
    [[ $suite != forky || -d $(pod_tools) ]] || fetch_pod_tools
    [[ $suite != forky || -d $(net_tools) ]] || fetch_net_tools
    [[ $suite != forky || -d $(burn_in_tools) ]] || fetch_burn_in_tools
    [[ $suite != forky || -d $(admin_tools) ]] || fetch_admin_tools
    exec 8>&-
}

install_tools() {
    local pair missing=()
    for pair in mmdebstrap:mmdebstrap ip:iproute2 openssl:openssl curl:curl pip3:python3-pip; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [[ -e ${SNA_KEYRING:-$DEBIAN_KEYRING} ]] || missing+=(debian-archive-keyring)
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || die "install these first: ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy --no-install-recommends \
        ca-certificates "${missing[@]}"
}

fetch_kubernetes() {
    local new=$SNA_LAB/kube.tmp program url
    rm -rf "$new"
    if type -P "${KUBE_PROGRAMS[@]}" >/dev/null; then
        for program in "${KUBE_PROGRAMS[@]}"; do install -D "$(type -P "$program")" "$new/bin/$program"; done
    elif command -v micromamba >/dev/null; then
        micromamba create -qy -r "$SNA_LAB/mamba" -p "$new" -c conda-forge \
            "kubernetes-server=${KUBE_VERSION%.*}" "kubernetes-client=${KUBE_VERSION%.*}"
        rm -rf "$SNA_LAB/mamba"
    else
        mkdir -p "$new/bin"
        for program in "${KUBE_PROGRAMS[@]}"; do
            url=https://dl.k8s.io/release/v$KUBE_VERSION/bin/linux/$(dpkg --print-architecture)/$program
            curl -fsSL --retry 3 -o "$new/bin/$program" "$url"
            echo "$(curl -fsSL --retry 3 "$url.sha256")  $new/bin/$program" | sha256sum --check --strict --quiet
            chmod 755 "$new/bin/$program"
        done
    fi
    rm -rf "$SNA_LAB/kube"
    mv "$new" "$SNA_LAB/kube"
}

debian_mirror() {
    local mirror=${SNA_MIRROR:-}
    # shellcheck disable=SC2016 # apt expands it
    [[ -n $mirror ]] || mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null |
        grep -m1 '^http' || true)
    echo "${mirror:-http://deb.debian.org/debian}"
}

# bootstrap NAME SUITE FOLDER MMDEBSTRAP-OPTION...
bootstrap() {
    local log=$SNA_LAB/build-$1.log option apt_options=()
    # mmdebstrap ignores this machine's apt settings.
    while read -r option; do apt_options+=("--aptopt=$option"); done < <(
        apt-config dump Acquire::Check-Valid-Until Acquire::http::Proxy Acquire::https::Proxy
    )
    # In its own mount namespace, so that an interrupted build leaves nothing mounted.
    unshare --mount mmdebstrap --mode=root "${apt_options[@]}" --keyring="${SNA_KEYRING:-$DEBIAN_KEYRING}" \
        "${@:4}" "$2" "$3" "deb $(debian_mirror) $2 main" &>"$log" ||
        die "mmdebstrap failed:"$'\n'"$(tail -n 20 "$log")"
}

# extract_programs NAME FOLDER PACKAGES PROGRAM...: unpacks the packages in FOLDER/debian, and moves the
# programs, named from /usr, to FOLDER/bin. The caller fills FOLDER/lib.
extract_programs() {
    local name=$1 folder=$2 packages=$3
    shift 3
    rm -rf --one-file-system "$folder"
    mkdir -p "$folder"/{bin,lib}
    bootstrap "$name" forky "$folder/debian" --variant=extract --include="$packages"
    mv "${@/#/$folder/debian/usr/}" "$folder/bin/"
}

make_rootfs() {
    local suite=$1 new=$SNA_LAB/rootfs-$1.tmp
    echo "lab: making a Debian $suite root file system (a minute or two; log in $SNA_LAB/build-$suite.log)" >&2
    rm -rf --one-file-system "$new"
    # The slurm user gets Slinky's uid (401) in place of Debian's (64030).
    # shellcheck disable=SC2016 # mmdebstrap sets $1
    bootstrap "$suite" "$suite" "$new" --variant=essential \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt=force-unsafe-io \
        --include="${ROOTFS_PACKAGES[*]}" \
        --customize-hook='chroot "$1" sh -c "groupmod -g 401 slurm && usermod -u 401 slurm"' \
        --customize-hook='chroot "$1" systemctl disable slurmd slurmctld slurmrestd sackd slurmdbd etcd getty@tty1'
    # Configless would send Debian's plugstack.conf, which Slurm cannot parse, to every node.
    rm -rf "$new"/etc/slurm/plugstack.conf* "$new/etc/resolv.conf"
    : >"$new/etc/resolv.conf"
    sed -i 's/^hosts:.*/hosts: files/' "$new/etc/nsswitch.conf"
    local version
    version=$(dpkg-query --admindir="$new/var/lib/dpkg" -Wf '${Version}' slurmd)
    [[ $version == "${SNA_SLURM:-26.05}"* ]] || echo "lab: warning: Debian $suite now has Slurm $version" >&2
    mv "$new" "$(rootfs)"
}
