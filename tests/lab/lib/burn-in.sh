# shellcheck shell=bash
# Real stress and bandwidth tools.

BURN_IN_PROGRAMS=(stress-ng fio iperf3)
# The hosts' Python has no module cgi any more, and pip goes by this machine's.
REDFISH_EMULATOR=(sushy-tools==2.2.0 legacy-cgi)

# Hosts see it as /opt/burn-in. It is no part of their disks, so a test chooses which hosts have the tools.
burn_in_tools() { echo "$SNA_LAB/burn-in-$(cksum <<<"${BURN_IN_PROGRAMS[*]} ${REDFISH_EMULATOR[*]}" | cut -d' ' -f1)"; }

fetch_burn_in_tools() {
    local new=$SNA_LAB/burn-in.tmp
    extract_programs burn-in "$new" "${BURN_IN_PROGRAMS[*]}" "${BURN_IN_PROGRAMS[@]/#/bin/}"
    mv "$new"/debian/usr/lib/*-linux-*/{lib*.so*,ceph/lib*.so.*} "$new/lib/"
    find "$new/lib" -xtype l -delete
    rm -rf --one-file-system "$new/debian"
    pip3 install --quiet --no-compile --target "$new/python" "${REDFISH_EMULATOR[@]}" &>"$SNA_LAB/build-redfish.log" ||
        die "pip failed:"$'\n'"$(tail -n 20 "$SNA_LAB/build-redfish.log")"
    mv "$new" "$(burn_in_tools)"
}

# The host's own libraries are in a folder that is searched first.
install_burn_in_tools() { on "$1" sh -ec 'cp -sf /opt/burn-in/lib/* /usr/lib/; cp -sf /opt/burn-in/bin/* /usr/bin/'; }
