#!/bin/bash
# Runs in the virtual machine. It sets up the network, and runs the commands that call.sh brings.
set -euo pipefail

case $1 in
set-up)
    address=$(sed 's/.*lab_address=\([0-9.]*\).*/\1/' /proc/cmdline)
    ip address replace "$address/24" dev eth0
    ip link set eth0 up
    grep -qs "^$address " /etc/hosts || printf '127.0.0.1 localhost\n%s %s\n' "$address" "$HOSTNAME" >/etc/hosts
    ;;
listen)
    # Not a socket unit, for which systemd would change the cgroup tree at every command.
    exec socat -t 900 TCP-LISTEN:7700,fork,reuseaddr "EXEC:$0 answer"
    ;;
answer)
    read -r call
    status=0
    timeout -s KILL 900 env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 bash "$call/command" \
        </dev/null >"$call/stdout" 2>"$call/stderr" || status=$?
    echo "$status"
    ;;
esac
