#!/bin/bash
# Runs on the Kubernetes Node, and gives it what Slinky's pods need: Services, load balancers and a volume.
set -euo pipefail

install -d -o 401 -g 401 /var/lib/statesave
ip route add 10.96.0.0/24 dev eth0
# The zeros keep kube-proxy from the kernel's own settings.
systemd-run --quiet --unit kube-proxy -E PATH /lab/slinky/bin/kube-proxy --kubeconfig /lab/admin.kubeconfig \
    --proxy-mode nftables --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
systemd-run --quiet --unit load-balancer -p Restart=always bash /lab/slinky/load-balancer.sh
