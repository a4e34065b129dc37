# shellcheck shell=bash
# What administrators run around the product: Ansible over SSH, apt, dnf, cloud-init and Prometheus.

ADMIN_PACKAGES=(ansible-core python3-apt openssh-server apt sqv dnf cloud-init prometheus)

# Hosts see it as /opt/admin. It is no part of their disks, so no other test meets these programs.
admin_tools() { echo "$SNA_LAB/admin-$(cksum <<<"${ADMIN_PACKAGES[*]}" | cut -d' ' -f1)"; }

fetch_admin_tools() {
    local new=$SNA_LAB/admin.tmp
    rm -rf --one-file-system "$new"
    bootstrap admin forky "$new" --variant=extract --include="${ADMIN_PACKAGES[*]}"
    # Their units and generators would run at every boot.
    rm -rf "$new"/usr/{share/{doc,locale,man},lib/{systemd,udev,tmpfiles.d}}
    mv "$new" "$(admin_tools)"
}

# A worker also starts sshd, until it loses power. The key for root is /lab/tmp/ssh-key.
install_admin_tools() {
    on "$1" bash -es <<'END'
cp -rs --update=none /opt/admin/usr/. /usr/
cp -r --update=none /opt/admin/etc/{apt,dnf} /etc/
mkdir -p /var/{lib/apt/lists,cache/apt/archives}/partial /var/log/apt
ldconfig
flock /lab/tmp sh -c 'test -e /lab/tmp/ssh-key || ssh-keygen -qt ed25519 -N "" -f /lab/tmp/ssh-key'
[[ $HOSTNAME == n* ]] || exit 0
useradd --system sshd
install -D -m 600 /lab/tmp/ssh-key.pub /root/.ssh/authorized_keys
systemd-run --quiet --unit sshd -p RuntimeDirectory=sshd /usr/sbin/sshd -D -f /dev/null -h /lab/tmp/ssh-key \
    -o 'Subsystem sftp internal-sftp'
until ss -Hltn 'sport = 22' | grep -q .; do sleep 0.05; done
END
}
