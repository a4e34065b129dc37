#!/bin/bash
# Puts a virtual machine, with a kernel of its own, in the place of one of the lab's workers. See docs/lab.md.
#
#   build               install QEMU, and make the machine's disk from Debian
#   boot HOST           power the worker off, and boot a new machine under its name and address
#   exec HOST CMD...    run CMD as root in the machine
#   monitor HOST CMD    send a command to QEMU's monitor
#   console HOST        print what the machine has written to its console
#
# The machine stops with the lab, and at lab.sh's poweroff, reset or fresh.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail

SELF=$(realpath "$0")
HERE=${SELF%/*}
export SNA_LAB=${SNA_LAB:-${TMPDIR:-/var/tmp}/slurm-node-agent-lab}
[[ $SNA_LAB == /* ]] || SNA_LAB=$PWD/$SNA_LAB
RUN=$SNA_LAB/run${SNA_LAB_NAME:+-$SNA_LAB_NAME}
SHARED=$RUN/shared
LAB=$HERE/../lab/lab.sh

source "$HERE/../lab/lib/common.sh"
source "$HERE/../lab/lib/build.sh"
source "$HERE/../lab/lib/host.sh"
source "$HERE/../lab/lib/lifecycle.sh"
source "$HERE/disk.sh"

KERNEL_OPTIONS=(
    root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 TERM=dumb systemd.show_status=yes
    systemd.default_device_timeout_sec=600
    # These spare an emulated processor work that no test looks at.
    mitigations=off nokaslr init_on_alloc=0 cryptomgr.notests audit=0 lsm=capability fsck.mode=skip
    systemd.mask=systemd-{hwdb-update,journal-catalog-update,sysusers,binfmt}.service
)

usage() {
    sed -n '/^# shellcheck/q; 2,$s/^# \?//p' "$SELF" >&2
    exit 2
}

# /dev/kvm may open and still run nothing, so the kernel has to get as far as missing its disk.
kvm_works() {
    [[ -w /dev/kvm ]] && timeout 10 qemu-system-x86_64 -accel kvm -cpu host -m 512 -nodefaults -display none -no-reboot \
        -kernel "$(vm_image)/vmlinuz" -append 'console=ttyS0 panic=-1' -serial stdio </dev/null 2>/dev/null |
        grep 'Unable to mount root' >/dev/null
}

boot() {
    local host=$1 image number processor=(-accel tcg -cpu Nehalem) how="software emulation"
    image=$(vm_image)
    number=$(host_number "$host")
    [[ -d $image ]] || die "there is no disk yet; run $SELF build"
    if kvm_works; then processor=(-accel kvm -cpu host) how=KVM; fi
    "$LAB" poweroff "$host"
    install -D -t "$SHARED/vm" "$HERE"/guest/*.sh
    truncate --size 64M "$RUN/$host/nvme"

    # The switch's namespace has no way out, and the tap device is the machine's only network.
    find_switch
    nsenter -t "$PID" -n sh -ec "ip tuntap add $host mode tap; ip link set $host up master switch"
    # Each device has an id and a PCIe port of its own, so that the monitor can address it. The NVMe drive,
    # the spare device and the BMC are there to be broken. Without ACPI's hotplug, the kernel handles AER itself.
    launch "$host" nsenter -t "$PID" -n env TMPDIR="$RUN/$host" qemu-system-x86_64 \
        -nodefaults -display none -machine q35 "${processor[@]}" -smp 2,cores=2 -m 3G \
        -uuid "$(<"$RUN/$host/firmware/dmi/id/product_uuid")" \
        -kernel "$image/vmlinuz" -initrd "$image/initrd.img" \
        -append "${KERNEL_OPTIONS[*]} systemd.hostname=$host lab_address=10.77.0.$number" \
        -serial stdio -qmp "unix:$SHARED/vm/$host.monitor,server=on,wait=off" \
        -device pcie-root-port,id=disk-port,chassis=1 -device pcie-root-port,id=image-port,chassis=2 \
        -device pcie-root-port,id=nic-port,chassis=3 -device pcie-root-port,id=nvme-port,chassis=4 \
        -device pcie-root-port,id=spare-port,chassis=5 \
        -drive "if=none,id=disk-drive,format=raw,file=$image/disk,snapshot=on" \
        -device virtio-blk-pci,id=disk,bus=disk-port,drive=disk-drive \
        -drive "if=none,id=image-drive,format=raw,file=$image/disk,readonly=on" \
        -device virtio-blk-pci,id=image,bus=image-port,drive=image-drive \
        -netdev "tap,id=cable,ifname=$host,script=no,downscript=no" \
        -device "virtio-net-pci,id=nic,bus=nic-port,netdev=cable,romfile=,mac=$(printf '02:77:00:00:00:%02x' "$number")" \
        -drive "if=none,id=nvme-drive,format=raw,file=$RUN/$host/nvme" \
        -device nvme,id=nvme,bus=nvme-port,drive=nvme-drive,serial=LAB0001 \
        -device virtio-rng-pci,id=spare,bus=spare-port,aer=on \
        -device ipmi-bmc-sim,id=bmc -device isa-ipmi-kcs,bmc=bmc \
        -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off \
        -virtfs "local,path=$SHARED,mount_tag=lab,security_model=none"

    local limit=$((SECONDS + 600))
    until in_machine "$host" true 2>/dev/null; do
        if ((SECONDS > limit)) || grep -q 'populated 0' "$CGROUP/$host/cgroup.events"; then
            die "$host did not boot:"$'\n'"$(tail -n 40 "$RUN/$host/boot.log")"
        fi
        sleep 1
    done
    echo "vm: $host runs Linux $(in_machine "$host" uname -r) under $how"
}

in_machine() { "$LAB" exec ctl /lab/vm/call.sh "10.77.0.$(host_number "$1")" "${@:2}"; }

# By way of QMP, since the monitor's own socket echoes and prompts.
monitor() {
    # shellcheck disable=SC2016 # jq and the inner shell expand them
    "$LAB" exec ctl sh -c 'jq -nc --arg line "$1" "$2" | socat -t 2 - "UNIX-CONNECT:/lab/vm/$0.monitor,shut-none" | jq -j "$3"' \
        "$1" "$2" '{execute: "qmp_capabilities"}, {execute: "human-monitor-command", arguments: {"command-line": $line}}' \
        '.return | strings'
}

case ${1:-} in
build) (($# == 1)) || usage ;;
boot | console) (($# == 2)) || usage ;;
monitor) (($# == 3)) || usage ;;
exec) (($# > 2)) || usage ;;
*) usage ;;
esac

become_root "$@"
umask 022
PATH=$PATH:/usr/sbin:/sbin

if [[ $1 == build ]]; then
    claim_folder
    build_vm
    exit
fi

load_settings
check_host "$2"
[[ $2 == n* ]] || die "a virtual machine takes the place of a worker"
case $1 in
boot) boot "$2" ;;
exec) in_machine "${@:2}" ;;
monitor) monitor "$2" "$3" ;;
console) cat "$RUN/$2/boot.log" ;;
esac
