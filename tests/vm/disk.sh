# shellcheck shell=bash
# Makes the virtual machine's disk, once: Debian with its own kernel, and slurmd installed but not set up.

VM_PACKAGES=(
    linux-image-amd64 initramfs-tools udev kmod systemd systemd-sysv dbus mount passwd iproute2 procps socat
    libseccomp2 util-linux-extra e2fsprogs ipmitool slurmd slurm-client slurm-wlm-jwt-plugin
)

# Named after this file, so that a change to it builds a new one.
vm_image() { echo "$SNA_LAB/vm-$(suite)-$(cksum <"$HERE/disk.sh" | cut -d' ' -f1)"; }

build_vm() {
    [[ $(uname -m) == x86_64 ]] || die "the virtual machine needs an x86-64 machine"
    exec 8>"$SNA_LAB/build-vm.lock"
    flock 8
    install_tools
    # shellcheck source=packaging/tools.sh
    (source "$HERE/../../packaging/tools.sh" && need qemu-system-x86_64:qemu-system-x86 mke2fs:e2fsprogs)
    [[ -d $(vm_image) ]] || make_vm_image
}

make_vm_image() {
    local new=$SNA_LAB/vm.tmp
    local root=$new/root
    echo "vm: making a Debian $(suite) disk (a few minutes; log in $SNA_LAB/build-vm.log)" >&2
    rm -rf --one-file-system "$new"
    mkdir -p "$new"/settings/{etc/{initramfs-tools/conf.d,systemd/system},usr/share/initramfs-tools/modules.d}
    write_vm_settings "$new/settings"
    # shellcheck disable=SC2016 # mmdebstrap sets $1
    bootstrap vm "$(suite)" "$root" --variant=essential --dpkgopt=force-unsafe-io --include="${VM_PACKAGES[*]}" \
        --setup-hook="cp -r $new/settings/. \"\$1\"" \
        --customize-hook='chroot "$1" sh -c "groupmod -g 401 slurm && usermod -u 401 slurm"' \
        --customize-hook='chroot "$1" systemctl disable slurmd getty@tty1' \
        --customize-hook='chroot "$1" systemctl mask serial-getty@ getty-static ldconfig systemd-firstboot' \
        --customize-hook='chroot "$1" systemctl enable lab'
    rm -rf "$root"/etc/{slurm/plugstack.conf*,hostname,resolv.conf,machine-id}
    # Without this file, systemd would take the boot for the first, and enable slurmd.
    : >"$root/etc/machine-id"
    sed -i 's/^hosts:.*/hosts: files/' "$root/etc/nsswitch.conf"
    echo 'lab /lab 9p trans=virtio,msize=512000 0 0' >"$root/etc/fstab"
    mv "$root"/boot/vmlinuz-* "$new/vmlinuz"
    mv "$root"/boot/initrd.img-* "$new/initrd.img"
    mke2fs -q -t ext4 -d "$root" "$new/disk" 3G >/dev/null
    rm -rf --one-file-system "$root" "$new/settings"
    mv "$new" "$(vm_image)"
}

write_vm_settings() {
    # An emulated processor would spend most of the boot unpacking the usual initramfs.
    printf 'MODULES=list\nRESUME=none\n' >"$1/etc/initramfs-tools/conf.d/lab"
    printf '%s\n' virtio_pci virtio_blk ext4 >"$1/usr/share/initramfs-tools/modules.d/lab"
    cat >"$1/etc/systemd/system/lab.service" <<'END'
[Unit]
RequiresMountsFor=/lab
Wants=sys-subsystem-net-devices-eth0.device network.target
After=sys-subsystem-net-devices-eth0.device
Before=network.target

[Service]
TimeoutStartSec=300
ExecStartPre=/lab/vm/serve.sh set-up
ExecStart=/lab/vm/serve.sh listen

[Install]
WantedBy=multi-user.target
END
}
