#!/bin/bash
# Runs on host kube and keeps the cluster's objects: restore | install-crds | schedule.
# It comes before every test, so the usual path uses curl: each kubectl costs a tenth of a second or more.
set -euo pipefail

SERVER=https://10.77.0.1:6443
STATE=/var/lib/lab
PRODUCT=apis/slurm-node-agent.io/v1alpha1
CRDS=apis/apiextensions.k8s.io/v1/customresourcedefinitions
COLLECTIONS=(
    "$PRODUCT"/{nodesetmembers,hostpools,joinrequests,partitions,hosthistories,hostmaintenances}
    apis/slinky.slurm.net/v1beta1/{controllers,nodesets,restapis,accountings}
    api/v1/{secrets,configmaps,serviceaccounts,services,endpoints,pods}
    apis/rbac.authorization.k8s.io/v1/{roles,rolebindings}
    apis/coordination.k8s.io/v1/leases
    apis/discovery.k8s.io/v1/endpointslices
    apis/flowcontrol.apiserver.k8s.io/v1/{flowschemas,prioritylevelconfigurations}
)

# Under its own name, curl would be sent indented JSON.
api() { curl -sS --user-agent lab --max-time 30 --cacert /lab/ca.crt -H @/lab/admin.header "$@"; }

await() {
    local limit=$((SECONDS + 90))
    until "$@" &>/dev/null; do
        ((SECONDS < limit)) || { echo "lab: timed out on: $*" >&2 && exit 1; }
        sleep 0.1
    done
}

# list COLLECTION...: the metadata of each object, with its URL. A kind that is not installed has none.
# While the cache of a kind warms up, the server answers 429.
list() {
    api --retry 20 --retry-delay 1 --no-show-error \
        -H 'Accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1' \
        -w '\n%{url}\n' "${@/#/$SERVER/}" |
        jq -cnR '
            foreach (inputs | select(. != "")) as $line ([]; [.[1], $line])
            | select(.[1] | startswith("https://"))
            | (.[1] | capture("(?<group>.*)/(?<kind>.*)")) as {$group, $kind}
            | .[0] | fromjson?
            | if .kind == "Status" and .code != 404 then error(.message) else .items[]?.metadata end
            | .url = "\($group)\(if .namespace then "/namespaces/" + .namespace else "" end)/\($kind)/\(.name)"'
}

# Deletes the listed objects on stdin, whatever their finalizers say.
purge() {
    local objects urls
    objects=$(cat)
    mapfile -t urls < <(jq -r 'select(.finalizers).url' <<<"$objects")
    ((${#urls[@]} == 0)) || api -X PATCH -H 'Content-Type: application/merge-patch+json' \
        -d '{"metadata":{"finalizers":null}}' "${urls[@]}" >/dev/null
    mapfile -t urls < <(jq -r .url <<<"$objects")
    ((${#urls[@]} == 0)) || api -X DELETE "${urls[@]}" >/dev/null
}

# Filters for listed objects: the product's own, and the rest of the namespace but for what Kubernetes adds.
IS_PRODUCTS='(.url | contains("/apis/slurm-node-agent.io/"))
    or .labels["app.kubernetes.io/managed-by"] == "slurm-node-agent"'
products() { jq -c "select($IS_PRODUCTS)"; }
others() {
    jq -c "select(($IS_PRODUCTS | not) and .namespace == \"slurm\")
        | select(.url | test(\"/(serviceaccounts/default|configmaps/kube-root-ca.crt)$\") | not)"
}
versions() { jq -r '"\(.url) \(.uid) \(.resourceVersion)"'; }

nothing_terminates() {
    local objects
    objects=$(list api/v1/namespaces "$CRDS") && [[ $objects != *'"deletionTimestamp"'* ]]
}

# Just after its start, the API server answers 404 for kinds that it has.
serves_every_crd() {
    local names urls
    names=$(list "$CRDS") || return
    mapfile -t urls < <(jq -r --arg server "$SERVER" 'select(.deletionTimestamp | not).name
        | capture("(?<kind>[^.]*)[.](?<group>.*)")
        | "\($server)/apis/\(.group)/\(if .group == "slinky.slurm.net" then "v1beta1" else "v1alpha1" end)/\(.kind)?limit=1"' <<<"$names")
    ((${#urls[@]} == 0)) || api -f --fail-early "${urls[@]}"
}

# What Slinky's chart and operator would have made.
create_slinky() {
    cd /lab
    if (($(list "$CRDS" | grep -Ec '/(controller|nodeset|restapi|accounting)s.slinky.slurm.net"') < 4)); then
        kubectl apply --server-side -f crds
        await api -f "$SERVER"/apis/slinky.slurm.net/v1beta1/{controllers,nodesets,restapis,accountings} --fail-early
    fi
    api -H 'Content-Type: application/json' -d '{"metadata":{"name":"slurm"}}' "$SERVER/api/v1/namespaces"
    await api -f "$SERVER/api/v1/namespaces/slurm/serviceaccounts/default"
    {
        cat slinky-objects.yaml
        cat <<END
---
{apiVersion: v1, kind: Secret, metadata: {name: slurm-auth-slurm}, data: {slurm.key: "$(base64 -w0 slurm.key)"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: slurm-auth-jwt}, data: {jwt.key: "$(base64 -w0 jwt.key)"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: slurm-config},
 data: {slurm.conf: $(jq -Rs . slurm.conf)}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: slurm-config-extra}, data: {cgroup.conf: $(jq -Rs . cgroup.conf)}}
END
    } | kubectl create --validate=false -f - 2>"$STATE/errors" || { cat "$STATE/errors" >&2 && exit 1; }
    set_status services/slurm-controller '{"loadBalancer":{"ingress":[{"ip":"10.77.0.2"}]}}'
    set_status pods/slurm-restapi-0 '{"podIP":"10.77.0.2","podIPs":[{"ip":"10.77.0.2"}]}'
}

set_status() {
    api -f -X PATCH -H 'Content-Type: application/merge-patch+json' -d "{\"status\":$2}" \
        "$SERVER/api/v1/namespaces/slurm/$1/status"
}

schedule() {
    touch "$STATE/scheduled"
    systemctl --quiet is-active sna-scheduler || systemd-run --quiet --collect --unit sna-scheduler \
        /opt/kube/bin/kube-scheduler --kubeconfig=/lab/admin.kubeconfig --secure-port=0 --leader-elect=false
}

# What only a test with a kubelet makes. Owners go before their pods, and no kubelet is left to confirm a pod's end.
remove_workloads() {
    kubectl delete --wait=false --all \
        deployments,replicasets,daemonsets,controllerrevisions,jobs,poddisruptionbudgets,podtemplates,nodes
    kubectl delete --wait=false clusterroles,clusterrolebindings -l app.kubernetes.io/managed-by=Helm
    kubectl delete --wait=false validatingadmissionpolicies,validatingadmissionpolicybindings --all
    kubectl label namespace slurm pod-security.kubernetes.io/enforce-
    kubectl delete --wait=false leases --all --namespace kube-node-lease
    kubectl delete --wait=false pods --all --force --grace-period=0 2>&1
    rm "$STATE/scheduled"
} >/dev/null

restore() {
    local objects
    mkdir -p "$STATE"
    touch "$STATE/slinky"
    systemctl kill --signal=KILL 'sna-*' 2>/dev/null || true
    # A killed unit may be collected between being listed and being stopped.
    await systemctl stop 'sna-*'
    systemctl reset-failed
    nft flush ruleset
    : >/var/log/requests-of-n1.log
    systemctl start etcd kube-apiserver kube-controller-manager
    await api -f "$SERVER/readyz"
    await serves_every_crd
    [[ ! -e $STATE/scheduled ]] || remove_workloads

    objects=$(list "${COLLECTIONS[@]}")
    products <<<"$objects" | purge
    if ! nothing_terminates; then
        await nothing_terminates
        objects=$(list "${COLLECTIONS[@]}")
    fi
    api -X DELETE "$SERVER/api/v1/namespaces/slurm/events" >/dev/null
    if [[ ! -s $STATE/slinky || $(others <<<"$objects" | versions) != "$(<"$STATE/slinky")" ]]; then
        others <<<"$objects" | purge
        create_slinky >/dev/null
        list "${COLLECTIONS[@]}" | others | versions >"$STATE/slinky"
    fi
}

# Changes when the binary does, or anything that its "crds" made.
crds_state() {
    stat -c '%i %s %y' /usr/bin/slurm-node-agent
    list "$CRDS" apis/admissionregistration.k8s.io/v1/validatingadmissionpolic{ies,ybindings} |
        jq -r '"\(.uid) \(.generation)"'
}

install_crds() {
    [[ ! -e $STATE/crds || $(crds_state) != "$(<"$STATE/crds")" ]] || return 0
    slurm-node-agent crds | kubectl apply --server-side --force-conflicts -f - >/dev/null
    await api -f --fail-early "$SERVER/$PRODUCT"/{nodesetmembers,hostpools,joinrequests,partitions}
    crds_state >"$STATE/crds"
}

case ${1:-} in
restore) restore ;;
install-crds) install_crds ;;
schedule) schedule ;;
*) echo "usage: objects.sh restore | install-crds | schedule" >&2 && exit 2 ;;
esac
