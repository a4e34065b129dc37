# shellcheck shell=bash
# Makes a worker a Kubernetes Node, and gives the tests what they need to run the chart on it.

POD_PACKAGES=(containerd runc containernetworking-plugins catatonit promtool)
POD_PROGRAMS=(
    bin/{containerd,containerd-shim-runc-v2,ctr,catatonit,promtool} sbin/runc lib/cni/{ptp,host-local,loopback}
)

# Hosts see it as /opt/pods. Named after its content, like the root file system.
pod_tools() { echo "$SNA_LAB/pods-$(cksum <<<"${POD_PROGRAMS[*]}" | cut -d' ' -f1)"; }

fetch_pod_tools() {
    local new=$SNA_LAB/pods.tmp
    extract_programs pods "$new" "${POD_PACKAGES[*]}" "${POD_PROGRAMS[@]}"
    cp -L "$new"/debian/usr/lib/*/libseccomp.so.2 "$new/lib/"
    rm -rf --one-file-system "$new/debian"
    "$REPO/helm/tools/fetch-helm.sh" "$new/bin/helm"
    mv "$new" "$(pod_tools)"
}

# One image is both every pod's sandbox and, with the host's /usr mounted, a Slurm worker.
make_lab_image() {
    local root=$RUN/lab-image
    install -D -t "$root" "$POD_TOOLS/bin/catatonit"
    install -D -m 644 -t "$root/etc" "$ROOTFS"/etc/{passwd,group,nsswitch.conf}
    cp -a "$ROOTFS"/{bin,sbin,lib*} "$root/"
    cp -a "$ROOTFS/etc/alternatives" "$root/etc/"
    install -d "$root"/{run,var/spool}
    install -d -m 1777 "$root/tmp"
    "$REPO/packaging/image/archive.sh" "$root" lab:lab "$(dpkg --print-architecture)" \
        '{"Entrypoint": ["/catatonit", "-P"]}' "$SHARED/images/lab.tar"
}

stage_chart() {
    local image=$SHARED/images/slurm-node-agent.tar binary=$SHARED/bin/slurm-node-agent
    local chart=$REPO/helm/slurm-node-agent
    stage_product
    mkdir -p "$SHARED/images"
    [[ -e $SHARED/images/lab.tar ]] || make_lab_image
    [[ $image -nt $binary ]] || "$REPO/packaging/image/build.sh" "$binary" "$(dpkg --print-architecture)" \
        "$(sed -n 's/^appVersion: //p' "$chart/Chart.yaml")" "$image"
    rm -rf "$SHARED/chart"
    cp -r "$chart" "$SHARED/chart"
    cp "$HERE/node.sh" "$SHARED/"
}

start_kubelet() {
    local host number
    [[ $1 == n* ]] || die "only a worker can run a kubelet"
    [[ -d $POD_TOOLS ]] || die "the lab was built without a container runtime; use SNA_SLURM=26.05"
    number=$(host_number "$1")
    stage_chart
    for host in kube ctl "${WORKERS[@]}"; do
        [[ $host == "$1" ]] || ! is_on "$host" || on "$host" ip route replace "10.244.$number.0/24" via "10.77.0.$number"
    done
    on kube bash /lab/objects.sh schedule
    on "$1" bash /lab/node.sh "$number"
    await on kube sh -c "kubectl get node $1 -o json | jq -e '.spec.taints == null
        and any(.status.conditions[]; .type == \"Ready\" and .status == \"True\")'"
    # The API server may still hold a connection to a kubelet that lost power, which fails once.
    await on kube kubectl get --raw "/api/v1/nodes/$1/proxy/healthz"
    # Only the kubelet's start needs it, and the agent should find this host like the others.
    on "$1" rm /dev/kmsg
}
