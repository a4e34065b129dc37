#!/bin/bash
# Runs on host kube, in a lab with Slinky's real operator.
# usage: cluster.sh start-operator | install-slurm | await-slurm | install-agent
set -euo pipefail
cd /lab/slinky

start_operator() {
    systemctl start etcd kube-apiserver kube-controller-manager
    timeout 90 sh -c 'until kubectl get --raw /readyz; do sleep 0.5; done' &>/dev/null
    mkdir -p /var/lib/lab
    ln -s /lab/slinky/bin/helm3 /usr/local/bin/
    kubectl create namespace slurm
    kubectl create -f crds
    kubectl wait --for condition=Established --timeout 60s -f crds
    cat >/etc/Corefile <<'END'
cluster.local {
    bind 10.77.0.1
    kubernetes {
        kubeconfig /lab/admin.kubeconfig
    }
}
. {
    bind 10.77.0.1
    template ANY ANY {
        rcode NXDOMAIN
    }
}
END
    systemd-run --quiet --unit coredns -p Restart=on-failure "$PWD/bin/coredns" -conf /etc/Corefile
    systemd-run --quiet --unit slurm-operator -p Restart=on-failure "$PWD/bin/manager" \
        --kubeconfig /lab/admin.kubeconfig --namespaces slurm --metrics-addr 0 --health-addr 127.0.0.1:8081
}

install_slurm() {
    kubectl create -f - <<'END'
apiVersion: v1
kind: PersistentVolume
metadata: {name: statesave}
spec:
  capacity: {storage: 4Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: /var/lib/statesave}
END
    helm install slurm ./chart --values values.yaml
}

await_slurm() {
    local name
    for name in slurmctld slurmrestd login slurmd; do
        timeout 300 sh -c "until kubectl wait pod -l app.kubernetes.io/name=$name --for condition=Ready; do
            sleep 1; done" 2>/dev/null || { kubectl get pods,events >&2 && exit 1; }
    done
    kubectl exec slurm-controller-0 -- scontrol token username=root lifespan=86400 | cut -d= -f2 >root.jwt
}

install_agent() {
    # The image keeps its tag, so the annotation is what replaces the pod.
    helm upgrade --install agent /lab/chart --reuse-values --timeout 120s \
        --set-string "controller.podAnnotations.built=$(stat -c %Y /lab/bin/slurm-node-agent)"
    kubectl rollout status deployment/slurm-node-agent-controller --timeout 120s
}

case ${1:-} in
start-operator | install-slurm | await-slurm | install-agent) "${1/-/_}" >/dev/null ;;
*) sed -n '3s/^# //p' "$0" >&2 && exit 2 ;;
esac
