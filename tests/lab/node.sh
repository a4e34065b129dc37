#!/bin/bash
# Runs on a worker, and starts containerd and a kubelet there until the host loses power.
# usage: node.sh HOST-NUMBER
set -euo pipefail

NUMBER=$1
CONF=/run/lab-node
# A lab with Slinky's real operator has kube-proxy and CoreDNS.
REAL_SERVICES=$([[ ! -d /lab/slinky ]] || echo yes)

prepare_mounts() {
    local path
    # An overlay cannot hold another's upper layer.
    for path in /var/lib/{containerd,kubelet}; do mount -t tmpfs -o X-mount.mkdir tmpfs "$path"; done
    # The kubelet overwrites these, and no namespace covers them: it gets copies.
    for path in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
        cat "/proc/sys/$path" >"$CONF/${path##*/}"
        mount --bind "$CONF/${path##*/}" "/proc/sys/$path"
    done
    # These belong to the network namespace, so they can be writable.
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,rw /proc/sys/net
    mount --make-rshared /
    ln -s /dev/null /dev/kmsg
    cp /opt/pods/lib/* "/usr/lib/$(uname -m)-linux-gnu/"
}

# Stands in for kube-proxy, for the API server's Service alone.
route_to_api_server() {
    ip route add 10.96.0.1 via 10.77.0.1
    local hook
    for hook in prerouting output; do
        nft "add table ip lab-node
            add chain ip lab-node $hook { type nat hook $hook priority -100; }
            add rule ip lab-node $hook ip daddr 10.96.0.1 tcp dport 443 dnat to 10.77.0.1:6443"
    done
}

start_containerd() {
    cat >"$CONF/cni/lab.conflist" <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "10.244.$NUMBER.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
    # A host's cgroup has no controllers, and runc fails on a limit that it cannot set.
    install /dev/stdin "$CONF/runc" <<'END'
#!/bin/bash
if [[ $* =~ \ create\ .*--bundle\ ([^ ]+) ]]; then
    spec=${BASH_REMATCH[1]}/config.json
    jq '.linux.resources |= {devices}' "$spec" >"$spec.new" && mv "$spec.new" "$spec"
fi
exec /opt/pods/bin/runc "$@"
END
    cat >"$CONF/containerd.toml" <<END
version = 3
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
[plugins."io.containerd.cri.v1.images"]
pinned_images.sandbox = "lab:lab"
[plugins."io.containerd.cri.v1.runtime"]
# Without CAP_SYS_RESOURCE, runc cannot lower an OOM score.
restrict_oom_score_adj = true
# A profile would be loaded into the real kernel.
disable_apparmor = true
cni = { bin_dirs = ["/opt/pods/bin"], conf_dir = "$CONF/cni" }
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options.BinaryName = "$CONF/runc" }
END
    systemd-run --quiet --unit containerd --service-type notify -p KillMode=process -E PATH \
        containerd --config "$CONF/containerd.toml"
    local image
    for image in /lab/images/*.tar; do ctr -n k8s.io images import --local "$image" >/dev/null; done
}

start_kubelet() {
    cat >"$CONF/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /lab/ca.crt}}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
oomScoreAdj: $(</proc/self/oom_score_adj)
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
${REAL_SERVICES:+clusterDNS: [10.77.0.1]}
${REAL_SERVICES:+clusterDomain: cluster.local}
# A full disk would evict pods, and collect images that cannot be pulled again.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END
    systemd-run --quiet --unit kubelet -E PATH \
        kubelet --config "$CONF/kubelet.yaml" --kubeconfig /lab/admin.kubeconfig --node-ip "10.77.0.$NUMBER"
}

[[ ! -e $CONF ]] || { echo "lab: this host already has a kubelet" >&2 && exit 1; }
mkdir -p "$CONF/cni"
prepare_mounts
[[ -n $REAL_SERVICES ]] || route_to_api_server
start_containerd
start_kubelet
