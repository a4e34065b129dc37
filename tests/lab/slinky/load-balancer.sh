#!/bin/bash
# Stands in for a pass-through load balancer. Each LoadBalancer Service gets a new address of this Node, and
# kube-proxy does the rest. Like a cloud's, it reads the annotations when it gives the address, and logs them.
set -euo pipefail

API=https://10.77.0.1:6443/api/v1
LOG=/lab/slinky/load-balancers.log

api() { curl -fsS --user-agent lab --cacert /lab/ca.crt -H @/lab/admin.header "$@"; }

touch "$LOG"
declare -A served
api --no-buffer "$API/services?watch=true" |
    jq --unbuffered -r 'select(.type != "DELETED").object
        | select(.spec.type == "LoadBalancer" and .status.loadBalancer.ingress == null).metadata
        | "\(.uid) \(.namespace) \(.name) \(.annotations // {} | tojson)"' |
    while read -r uid namespace name annotations; do
        if [[ ! -v served[$uid] ]]; then
            served[$uid]=10.77.0.$((100 + $(wc -l <"$LOG")))
            ip address add "${served[$uid]}/32" dev eth0
            echo "$name ${served[$uid]} $annotations" >>"$LOG"
        fi
        api --max-time 30 -X PATCH -H 'Content-Type: application/merge-patch+json' -o /dev/null \
            -d "{\"status\": {\"loadBalancer\": {\"ingress\": [{\"ip\": \"${served[$uid]}\"}]}}}" \
            "$API/namespaces/$namespace/services/$name/status"
    done
