# shellcheck shell=bash
# Cables workers to switches that speak LLDP. These cables carry nothing else, and a switch is a
# network namespace on ctl, so it goes when ctl is reset.

NET_PACKAGES=(lldpd infiniband-diags ibsim-utils libumad2sim0)
NET_PROGRAMS=(sbin/{lldpd,lldpcli,smpquery} bin/ibsim)

# Hosts see it as /opt/net. It is no part of their disks, so that they have no lldpd until they are cabled.
net_tools() { echo "$SNA_LAB/net-$(cksum <<<"${NET_PROGRAMS[*]}" | cut -d' ' -f1)"; }

fetch_net_tools() {
    local new=$SNA_LAB/net.tmp
    extract_programs net "$new" "${NET_PACKAGES[*]}" "${NET_PROGRAMS[@]}"
    mv "$new"/debian/usr/lib/*-linux-*/{lib*.so.*,umad2sim/*.so} "$new/lib/"
    rm -rf --one-file-system "$new/debian"
    mv "$new" "$(net_tools)"
}

# /usr/lib is searched after the host's own libraries.
install_net_tools() {
    on "$1" sh -ec '[ ! -e /usr/sbin/lldpd ] || exit 0
        cp -sn /opt/net/lib/* /usr/lib/
        useradd --system _lldpd
        cp -s /opt/net/bin/* /usr/sbin/'
}

start_lldpd_on_worker() {
    on "$1" sh -es <<'END'
! systemctl --quiet is-active lldpd || exit 0
echo 'configure lldp tx-interval 1' >/etc/lldpd.conf
systemd-run --quiet --collect --unit lldpd --service-type notify -p NotifyAccess=all lldpd -I eth1
END
}

# start_lldp_switch NAMESPACE NAME
start_lldp_switch() {
    # shellcheck disable=SC2016 # the inner shell expands them
    on ctl sh -ec '[ ! -e /run/netns/$0 ] || exit 0
        ip netns add $0
        ip -n $0 link add bridge up type bridge
        printf "configure system hostname \"%s\"\nconfigure lldp tx-interval 1\n" "$1" >/run/$0.conf
        systemd-run --quiet --unit $0 --service-type notify -p NotifyAccess=all -p NetworkNamespacePath=/run/netns/$0 \
            lldpd -O /run/$0.conf -u /run/$0.socket -p /run/$0.pid' "$1" "$2"
}

# cable HOST SWITCH: pulls the cable from the worker's eth1, and plugs it into SWITCH unless that is "-".
cable() {
    local ctl namespace
    [[ $1 == n* ]] || die "only a worker has a second cable"
    [[ $ROOTFS == *-forky-* && -d $(net_tools) ]] || die "the lab was built without lldpd; use SNA_SLURM=26.05"
    [[ $2 != *[\"\\$'\n']* ]] || die "a switch's name may hold no quote, backslash or line break"
    install_net_tools "$1"
    start_lldpd_on_worker "$1"
    on "$1" ip link delete eth1 2>/dev/null || true
    [[ $2 != - ]] || return 0

    namespace=switch-$(cksum <<<"$2" | cut -d' ' -f1)
    install_net_tools ctl
    start_lldp_switch "$namespace" "$2"
    ctl=$PID
    is_on "$1"
    nsenter -t "$PID" -n ip link add eth1 up type veth peer name "$1" netns "$ctl"
    on ctl sh -ec "ip link set $1 netns $namespace; ip -n $namespace link set $1 master bridge up"
}
