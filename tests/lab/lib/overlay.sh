# shellcheck shell=bash
# An overlay network: hosts have no route to pods, and what leaves a pod is translated.
#
# One worker stands for the Kubernetes Node, and its pods are real slurmds and sackds in namespaces of
# their own. ctl counts as a pod: it reaches pods untranslated, and hosts through NAT.

POD_NETWORK=10.244.0
# What hosts see of slurmctld's own connections.
CTL_NAT_ADDRESS=10.77.0.3
# For names that slurmctld cannot resolve in a real cluster. See "Failed lookups" in docs/lab.md.
NOWHERE=127.0.0.2

# start_overlay NODE COUNT: the worker pods pod-0, pod-1, ... in the NodeSet gpu, and the login pods
# login-0 and, with hostNetwork, login-1. On NODE, `in-pod POD CMD...` runs a command in one.
start_overlay() {
    [[ $# == 2 && $1 == n* && $2 =~ ^[1-9][0-9]?$ ]] || die "usage: overlay WORKER POD-COUNT, with 1 to 99 pods"
    check_host "$1"
    local node=$1 count=$2 node_address host i
    node_address=10.77.0.$(host_number "$node")
    for host in "${WORKERS[@]}"; do
        : >"$RUN/$host/used"
        # As at a site, a gateway takes the packets for pods and drops them.
        [[ $host == "$node" ]] || on "$host" sh -ec 'ip neighbour add 10.77.0.254 dev eth0 lladdr 02:77:00:00:00:fe
            ip route add default via 10.77.0.254'
    done
    on ctl sh -es <<END
echo $NOWHERE login-0 login-1 >>/etc/hosts
ip route add $POD_NETWORK.0/24 via $node_address
ip address add $CTL_NAT_ADDRESS/24 dev eth0
nft 'table ip overlay { chain out { type nat hook postrouting priority srcnat
    ip daddr 10.77.0.11-10.77.0.99 snat to $CTL_NAT_ADDRESS; }; }'
END
    prepare_overlay_node "$node"

    local pods=()
    for ((i = 0; i < count; i++)); do
        pods+=("pod-$i slurmd $POD_NETWORK.$((100 + i))")
        on "$node" start-pod "pod-$i" "$POD_NETWORK.$((100 + i))" slurmd -D -Z --conf-server 10.77.0.2 --conf Features=gpu
    done
    pods+=("login-0 login $POD_NETWORK.10" "login-1 login $node_address")
    on "$node" start-pod login-0 "$POD_NETWORK.10" sackd -D --conf-server 10.77.0.2
    on "$node" start-pod login-1 host sackd -D --conf-server 10.77.0.2
    create_overlay_pods "${pods[@]}"
    await on ctl sh -c "[ \$(sinfo -hN -p gpu -t idle | grep -c ^pod-) = $count ]"
    for ((i = 0; i < count; i++)); do
        # Slinky's operator marks the nodes of its pods in this way.
        on ctl scontrol update "nodename=pod-$i" "comment={\"namespace\":\"slurm\",\"podName\":\"pod-$i\"}"
    done
    for host in login-{0,1}; do await on "$node" in-pod "$host" test -S /run/slurm/sack.socket; done
}

prepare_overlay_node() {
    is_on "$1"
    # This setting belongs to the host's network namespace, and its own /proc/sys is read-only.
    nsenter -t "$PID" -n sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
    on "$1" sh -es <<END
install -m 600 -o slurm -g slurm /lab/slurm.key /etc/slurm/slurm.key
echo $CTL_HOSTS_LINE >>/etc/hosts
ip link add pods up type bridge
ip address add $POD_NETWORK.1/24 dev pods
nft 'table ip overlay { chain out { type nat hook postrouting priority srcnat
    ip saddr $POD_NETWORK.0/24 ip daddr != { $POD_NETWORK.0/24, 10.77.0.2 } masquerade; }; }'
END
    on "$1" install /dev/stdin /usr/local/bin/start-pod <<'END'
#!/bin/bash
# usage: start-pod NAME ADDRESS|host CMD...
set -e
network=()
if [[ $2 != host ]]; then
    ip netns add "$1"
    ip link add "$1" up master pods type veth peer eth0 netns "$1"
    printf 'link set lo up\nlink set eth0 up\naddress add %s/24 dev eth0\nroute add default via %s.1\n' "$2" "${2%.*}" |
        ip -n "$1" -batch -
    echo "$2 $1" >>/etc/hosts
    network=(nsenter "--net=/run/netns/$1")
fi
systemd-run --quiet --unit "$1" --expand-environment=no "${network[@]}" unshare --mount --uts sh -ec '
    hostname "$0"
    mount -t tmpfs -o mode=755 tmpfs /run
    mount -t tmpfs -o X-mount.mkdir,mode=755 tmpfs /var/spool/slurmd
    mkdir /run/slurm
    exec "$@"' "$1" "${@:3}"
END
    on "$1" install /dev/stdin /usr/local/bin/in-pod <<'END'
#!/bin/bash
exec nsenter -t "$(systemctl show -P MainPID "$1")" --mount --uts --net "${@:2}"
END
}

# create_overlay_pods 'NAME APP ADDRESS'...: the objects that Kubernetes would have of them.
create_overlay_pods() {
    # shellcheck disable=SC2016 # the inner shell and jq expand them
    printf '%s\n' "$@" | on kube bash -ec '
        api() { curl -fsS -o /dev/null --cacert /lab/ca.crt -H @/lab/admin.header "$@"; }
        url=https://10.77.0.1:6443/api/v1/namespaces/slurm/pods
        while read -r name app address; do
            pod=$(jq -n --arg name "$name" --arg app "$app" --arg ip "$address" "{
                metadata: {name: \$name, labels: {\"app.kubernetes.io/name\": \$app}},
                spec: {hostNetwork: (\$ip | startswith(\"10.77.\")), schedulerName: \"none\", terminationGracePeriodSeconds: 0,
                    automountServiceAccountToken: false, containers: [{name: \$app, image: \"never-run\"}]}}")
            api -H "Content-Type: application/json" -d "$pod" "$url"
            api -X PATCH -H "Content-Type: application/merge-patch+json" "$url/$name/status" \
                -d "{\"status\": {\"phase\": \"Running\", \"podIP\": \"$address\", \"podIPs\": [{\"ip\": \"$address\"}]}}"
        done'
}
