#!/bin/bash
# Runs in the virtual machine, and starts CMD as the first process of a container that has no systemd and no D-Bus.
# Its root is the machine's disk as it was before the first boot, it has 1 GiB, and its log is that of the unit NAME.
# usage: container.sh NAME ADDRESS own|shared CMD...
# The third word says whose cgroup namespace it has. containerd gives a privileged pod the machine's.
set -euo pipefail

if [[ $1 != --* ]]; then
    # The container's cgroup is a level down, as in a pod.
    exec systemd-run --quiet --collect --unit "$1" -p Delegate=yes -p DelegateSubgroup=container -p KillSignal=KILL \
        "$0" --outside "$@"
fi
stage=$1 name=$2 address=$3 cgroups=$4
dir=/run/containers/$name

if [[ $stage == --outside ]]; then
    cgroup=/sys/fs/cgroup/system.slice/$name.service
    sed 's/[a-z]\+/+&/g' "$cgroup/cgroup.controllers" >"$cgroup/cgroup.subtree_control"
    echo 1G >"$cgroup/container/memory.max"
    ip netns delete "$name" 2>/dev/null || true
    ip netns add "$name"
    ip link add "$name" link eth0 netns "$name" type macvlan mode bridge
    printf 'address add %s/24 dev %s\nlink set %s up\nlink set lo up\n' "$address" "$name" "$name" | ip -n "$name" -batch -
    namespaces=(--mount --uts --ipc)
    [[ $cgroups == shared ]] || namespaces+=(--cgroup)
    # unshare stays behind in a cgroup of its own, as a runtime's shim does.
    mkdir "$cgroup/shim"
    echo 0 >"$cgroup/shim/cgroup.procs"
    # shellcheck disable=SC2016 # the inner shell expands them
    exec nsenter --net="/run/netns/$name" unshare --fork --kill-child --pid bash -ec \
        'echo 0 >"$0/container/cgroup.procs"; exec unshare "$@"' "$cgroup" "${namespaces[@]}" "$0" --inside "${@:2}"
fi

mount -t tmpfs -o X-mount.mkdir tmpfs "$dir"
mkdir "$dir"/{image,changes,work,root}
mount -o ro /dev/vdb "$dir/image"
mount -t overlay -o "lowerdir=$dir/image,upperdir=$dir/changes,workdir=$dir/work" overlay "$dir/root"
cd "$dir/root"
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount --rbind /dev dev
mount -t tmpfs tmpfs run
mount --bind -o X-mount.mkdir /lab lab
touch usr/bin/slurm-node-agent
mount --bind /usr/bin/slurm-node-agent usr/bin/slurm-node-agent
hostname "$name"
printf '127.0.0.1 localhost\n%s %s\n' "$address" "$name" >etc/hosts
pivot_root . mnt
umount -l /mnt
exec env -i PATH=/usr/sbin:/usr/bin "${@:5}"
