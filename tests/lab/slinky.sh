#!/bin/bash
# Runs on host ctl, and stands in for Slinky's operator and for the kubelet of slurmctld's pod.
#
#   write      write slurm.conf into its ConfigMap, from the NodeSets and the Controller's extraConf
#   mount      copy the Controller's ConfigMaps to /etc/slurm
#   follow     do both over and over, and have slurmctld load each change as Slinky would
#   set-conf   make stdin the slurm.conf, here and in Kubernetes
set -euo pipefail

CORE=https://10.77.0.1:6443/api/v1/namespaces/slurm
SLINKY=https://10.77.0.1:6443/apis/slinky.slurm.net/v1beta1/namespaces/slurm
NODE_SETS=$'### NODESET & PARTITION ###\n'
EXTRA=$'### EXTRA CONFIG ###\n'
# The names of the files that were mounted last.
MOUNTED=/var/lib/mounted-files

api() { curl -fsS --user-agent lab --max-time 30 --cacert /lab/ca.crt -H @/lab/admin.header "$@"; }
patch() { api -X PATCH -H 'Content-Type: application/merge-patch+json' -d @- "$1" >/dev/null; }

# The lines above the NodeSets stay as they are.
write_conf() {
    local change
    change=$(api "$SLINKY/controllers/slurm" "$SLINKY/nodesets" "$CORE/configmaps/slurm-config" |
        jq -sc --arg sets "$NODE_SETS" --arg extra "$EXTRA" '
            . as [$controller, $list, $map]
            | [$list.items | sort_by(.metadata.name)[] | select(.spec.controllerRef.name == "slurm")
                | ((.spec.template.spec.hostname // .metadata.name) | gsub("^-+|-+$"; "")) as $name
                | "NodeSet=\($name) Feature=\($name)\n",
                  (.spec.partition | select(.enabled)
                    | "PartitionName=\($name) Nodes=\($name)\(if .config then " " + .config else "" end)\n")]
            | ($map.data["slurm.conf"] | split($sets)[0]) + $sets + add + $extra + ($controller.spec.extraConf // "") + "\n"
            | select(. != $map.data["slurm.conf"])
            | {metadata: {resourceVersion: $map.metadata.resourceVersion}, data: {"slurm.conf": .}}')
    [[ -z $change ]] || patch "$CORE/configmaps/slurm-config" <<<"$change"
}

# Prints the files that changed. Like the kubelet, it changes none while a ConfigMap is missing.
mount_files() {
    local urls files name text
    urls=$(api "$SLINKY/controllers/slurm" | jq -r --arg core "$CORE" \
        '"slurm-config", .spec.configFileRefs[]?.name | "\($core)/configmaps/\(.)"')
    mapfile -t urls <<<"$urls"
    files=$(api --fail-early "${urls[@]}" | jq -sc 'map(.data) | add')
    touch "$MOUNTED"
    jq -r 'keys[]' <<<"$files" >"$MOUNTED.new"
    while read -r name; do
        rm -f "/etc/slurm/$name"
        echo "$name"
    done < <(grep -vxFf "$MOUNTED.new" "$MOUNTED")
    mv "$MOUNTED.new" "$MOUNTED"
    while read -r name text; do
        base64 -d <<<"$text" >/etc/slurm.new
        cmp -s /etc/slurm.new "/etc/slurm/$name" || { mv /etc/slurm.new "/etc/slurm/$name" && echo "$name"; }
    done < <(jq -r 'to_entries[] | "\(.key) \(.value | @base64)"' <<<"$files")
}

follow() {
    local changed
    while sleep 0.5; do
        changed=$(bash "$0" write && bash "$0" mount) || continue
        [[ -n $changed ]] || continue
        if api "$SLINKY/controllers/slurm" | jq -e '.spec.inplaceReconfigure != false' >/dev/null; then
            scontrol reconfigure || true
        elif grep -qx slurm.conf <<<"$changed"; then
            systemctl reset-failed slurmctld
            systemctl restart slurmctld || true
        fi
    done
}

set_conf() {
    local conf=/etc/slurm/slurm.conf
    cat >$conf
    jq -Rs --arg extra "$EXTRA" '{spec: {extraConf: (split($extra)[1] // "" | rtrimstr("\n"))}}' $conf |
        patch "$SLINKY/controllers/slurm"
    jq -Rs '{data: {"slurm.conf": .}}' $conf | patch "$CORE/configmaps/slurm-config"
}

case ${1:-} in
write) write_conf ;;
mount) mount_files ;;
follow) follow ;;
set-conf) set_conf ;;
*) echo "usage: slinky.sh write | mount | follow | set-conf" >&2 && exit 2 ;;
esac
