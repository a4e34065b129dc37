# shellcheck shell=bash
# Real stress and bandwidth tools, and a Redfish emulator that works the hosts' power.

BURN_IN_PACKAGES=(stress-ng fio iperf3)
BURN_IN_PROGRAMS=(bin/{stress-ng,fio,iperf3})

# Hosts see it as /opt/burn-in. It is no part of their disks, so a test chooses which tools a host has.
burn_in_tools() { echo "$SNA_LAB/burn-in-$(cksum <<<"${BURN_IN_PROGRAMS[*]}" | cut -d' ' -f1)"; }

fetch_burn_in_tools() {
    local new=$SNA_LAB/burn-in.tmp
    extract_programs burn-in "$new" "${BURN_IN_PACKAGES[*]}" "${BURN_IN_PROGRAMS[@]}"
    mv "$new"/debian/usr/lib/*-linux-*/{lib*.so.*,ceph/lib*.so.*} "$new/lib/"
    rm -rf --one-file-system "$new/debian"
    mv "$new" "$(burn_in_tools)"
}
