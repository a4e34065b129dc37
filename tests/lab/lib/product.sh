# shellcheck shell=bash
# Installs slurm-node-agent, as a package would.

AGENT=/usr/bin/slurm-node-agent

# One copy for all hosts, so that a rebuild does not change the binary under a test.
stage_product() {
    local built=${SNA_BIN:-target/debug/slurm-node-agent} staged=$SHARED/bin/slurm-node-agent
    local unit=${SNA_UNIT:-systemd/slurm-node-agent.service}
    [[ $built == /* ]] || built=$REPO/$built
    [[ $unit == /* ]] || unit=$REPO/$unit
    [[ -x $built ]] || die "no binary at $built; run cargo build, or set SNA_BIN"
    install -D -m 644 "$unit" "$SHARED/bin/slurm-node-agent.service"
    if [[ $built -nt $staged || $built -ot $staged ]]; then
        install -p "$built" "$staged.new"
        mv "$staged.new" "$staged"
    fi
}

install_on() {
    on "$1" bash -es <<END
if [[ ! $AGENT -ef /lab/bin/slurm-node-agent ]]; then
    umount -l $AGENT 2>/dev/null || true
    rm -f $AGENT
    : >$AGENT
    mount --bind -o ro /lab/bin/slurm-node-agent $AGENT
fi
[[ $1 != n* ]] || cp /lab/bin/slurm-node-agent.service /usr/lib/systemd/system/
END
    [[ $1 == kube ]] || return 0
    if has_slinky; then
        install_chart
        return
    fi
    on kube bash /lab/objects.sh install-crds
    on kube sh -ec "
        systemctl stop sna-controller 2>/dev/null || true
        systemctl reset-failed sna-controller 2>/dev/null || true
        systemd-run --quiet --unit sna-controller --service-type exec -p TimeoutStopSec=5 \
            -E KUBECONFIG=/lab/admin.kubeconfig $AGENT controller"
}

install_product() {
    local host pids=()
    (($#)) || set -- kube ctl "${WORKERS[@]}"
    for host in "$@"; do check_host "$host"; done
    stage_product
    for host in "$@"; do
        install_on "$host" &
        pids+=($!)
    done
    wait_for_jobs "${pids[@]}"
}

has_product() {
    local unit=slurm-node-agent.service
    is_on "$1" && [[ /proc/$PID/root$AGENT -ef $SHARED/bin/slurm-node-agent ]] &&
        cmp -s "$SHARED/bin/$unit" "$RUN/$1/disk/usr/lib/systemd/system/$unit"
}

# Most workers go unused in a test, and still have the product from the test before.
install_where_missing() {
    local host missing=(kube)
    stage_product
    for host in ctl "${WORKERS[@]}"; do
        has_product "$host" || missing+=("$host")
    done
    install_product "${missing[@]}"
}
