#!/bin/bash
# Checks the chart without a cluster: its generated files, its version, and what it renders and refuses.
# usage: render.sh HELM BINARY
set -euo pipefail
helm=$1 binary=$2
HERE=$(dirname "$0")
CHART=$HERE/../slurm-node-agent

fail() {
    echo "chart: $*" >&2
    exit 1
}

render() { "$helm" template agent "$CHART" --namespace slurm --include-crds "$@"; }

# refuses SETTING WORD: the error has to hold the word.
refuses() {
    local said
    ! said=$(render --set-json "$1" 2>&1) || fail "$1 was accepted"
    [[ $said == *"$2"* ]] || fail "the error for $1 lacks $2: $said"
}

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r "$CHART/." "$copy"
"$HERE/../tools/generate.sh" "$helm" "$binary" "$copy"
diff -ru "$CHART" "$copy" || fail "the generated files are out of date: run make chart-generate"

version=$("$binary" --version | cut -d' ' -f2)
(($(grep -cxE "(version|appVersion): $version" "$CHART/Chart.yaml") == 2)) ||
    fail "set version and appVersion in Chart.yaml to $version"

everything=(--values "$HERE/everything.yaml")
diff <(render "${everything[@]}") \
    <(render "${everything[@]}" --is-upgrade --api-versions slurm-node-agent.io/v1alpha1) ||
    fail "an install and an upgrade render differently"

# Bash's own patterns would take minutes over the CRDs.
rendered=$(render --set crds.enabled=false)
! grep -E 'CustomResourceDefinition|policyName: slurm-node-agent$|slurm-node-agent-crds' <<<"$rendered" ||
    fail "crds.enabled=false leaves objects that releases share"
rendered=$(render)
! grep -E '\[nodes]|podtemplates|privileged' <<<"$rendered" || fail "the defaults grant what only a DaemonSet needs"

[[ $(render "${everything[@]}" --show-only templates/controller.yaml) == *'replicas: 2'*nodeAffinity*podAntiAffinity* ]] ||
    fail "the controller's replicas are not kept apart beside the given affinity"

declared() { render --set-json "pools.a.members.n1=$1" --show-only templates/members.yaml; }
[[ $(declared '{}') == *'drain: {}'* && $(declared '{"spec": {"drain": {"git": {"reason": "x"}}}}') == *drain:*git:* ]] ||
    fail "a member does not always have spec.drain"

refuses 'pool={}' pool
refuses 'controller.replicas=-1' replicas
refuses 'pools.a.spec.reserved.memoryMB=1' memoryMB
refuses 'pools.a.spec.weight="heavy"' weight
refuses 'pools.a.members.n1.spec.assigned={}' assigned
refuses 'pools.a.members.GPU01={}' GPU01
refuses 'pools.a.daemonSet.enabled=true' nodeSelector
refuses 'pools={"a": {"members": {"n1": {}}}, "b": {"members": {"n1": {}}}}' 'n1 is declared in both'
refuses 'pools.a.members.n1.spec.drain.cordon={}' "the controller's"
echo "chart: ok"
