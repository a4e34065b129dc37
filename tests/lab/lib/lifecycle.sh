# shellcheck shell=bash
# The lab as a whole. While it is up, a keeper process holds its lock and watches its time.

find_cgroup() {
    local root
    root=$(findmnt -nft cgroup2 -o TARGET) || die "the lab needs cgroup2 mounted"
    CGROUP=$root/sna-lab-$(cksum <<<"$SNA_LAB" | cut -d' ' -f1)$NAME_SUFFIX
}

load_settings() {
    [[ -e $RUN/settings ]] || die "no lab is up; start one with $SELF up"
    check_folder
    # shellcheck source=/dev/null
    source "$RUN/settings"
}

save_settings() {
    local i count=${SNA_HOSTS:-12} minutes=${SNA_LAB_MINUTES:-60}
    [[ $count =~ ^[1-9][0-9]?$ && $count -le 32 ]] || die "SNA_HOSTS must be 1 to 32"
    [[ $minutes =~ ^[1-9][0-9]{0,2}$ ]] || die "SNA_LAB_MINUTES must be 1 to 999"
    ROOTFS=$(rootfs)
    POD_TOOLS=$(pod_tools)
    PROFILES=${SNA_PROFILES:-}
    DEADLINE=$((EPOCHSECONDS + minutes * 60))
    WORKERS=()
    for ((i = 1; i <= count; i++)); do WORKERS+=("n$i"); done
    mkdir -p "$SHARED"
    # Without "declare", which would make them local to the function that loads them.
    declare -p ROOTFS POD_TOOLS PROFILES DEADLINE WORKERS CGROUP | cut -d' ' -f3- >"$RUN/settings"
}

# All mounts and links live in the hosts' namespaces, so they go when the processes do.
tear_down() {
    kill_cgroup "$CGROUP"
    rm -rf --one-file-system "$RUN"
}

keep() {
    while [[ -e $RUN/settings && -d /proc/${SNA_LAB_OWNER:-self} ]] && ((EPOCHSECONDS < DEADLINE)); do
        sleep 0.5
    done
    tear_down
}

up() {
    local host pids=()
    ! wants_slinky || check_slinky_paths
    build
    ! wants_slinky || build_slinky
    find_cgroup
    exec 9>"$LOCK"
    flock -w 3 9 || die "a lab is already up in $SNA_LAB; stop it with $SELF down, or set SNA_LAB_NAME for another"
    # With the lock free, whatever is here was left by a crash.
    tear_down
    save_settings
    setsid --fork "$SELF" _keep </dev/null &>/dev/null
    exec 9>&-
    trap down EXIT

    make_base_layer
    make_credentials
    make_slurm_files
    stage_objects
    ! wants_slinky || stage_slinky
    mkdir -m 1777 "$SHARED/tmp"
    start_switch
    format_disk kube
    restore_kube &
    pids+=($!)
    for host in ctl "${WORKERS[@]}"; do
        reset_host "$host" &
        pids+=($!)
    done
    wait_for_jobs "${pids[@]}"
    trap - EXIT
    # If this fails, the lab stays up, so that its pods can be examined.
    ! has_slinky || start_slinky
    echo "lab: up for ${SNA_LAB_MINUTES:-60} minutes: $(on ctl sinfo -V), hosts kube ctl ${WORKERS[*]}" >&2
}

down() {
    find_cgroup
    # This tells the keeper to go.
    rm -f "$RUN/settings"
    exec 9>"$LOCK"
    flock -w 100 9 || die "the lab's keeper does not let go of $LOCK"
    tear_down
}

status() {
    local host power
    for host in kube ctl "${WORKERS[@]}"; do
        if is_on "$host"; then power=on; else power=off; fi
        echo "$host 10.77.0.$(host_number "$host") $power"
    done
}

fresh() {
    local host stale=(ctl) pids=()
    [[ $# == 0 || $* == --bare ]] || usage
    stop_bmcs
    # A worker that no command has reached is still pristine.
    for host in "${WORKERS[@]}"; do
        if [[ -e $RUN/$host/used || ($# == 1 && -e $RUN/$host/disk$AGENT) ]] || ! is_on "$host"; then
            stale+=("$host")
        fi
    done
    # All go off first, or an old slurmd or agent could write to the new cluster.
    for host in "${stale[@]}"; do
        power_off "$host" &
        pids+=($!)
    done
    wait_for_jobs "${pids[@]}"
    find "$SHARED/tmp" -mindepth 1 -delete

    restore_kube &
    pids=($!)
    for host in "${stale[@]}"; do
        rm -f "$RUN/$host/off_at"
        reset_host "$host" &
        pids+=($!)
    done
    wait_for_jobs "${pids[@]}"
    (($#)) || install_where_missing
}
