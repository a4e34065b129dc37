# shellcheck shell=bash
# The Kubernetes control plane, on host kube.

make_credentials() (
    cd "$SHARED" || exit
    local token key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
    token=$(openssl rand -hex 16)
    {
        openssl req -x509 "${key[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt
        openssl req -x509 "${key[@]}" -subj /CN=apiserver -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
            -addext subjectAltName=IP:10.77.0.1,IP:10.96.0.1 -addext basicConstraints=CA:FALSE
        openssl req -x509 "${key[@]}" -subj /O=system:masters/CN=apiserver -keyout api-client.key \
            -out api-client.crt -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE
        openssl ecparam -name prime256v1 -genkey -noout -out sa.key
        openssl pkcs8 -topk8 -nocrypt -in sa.key -outform DER | base64 -w0 >sa.pkcs8
    } 2>"$RUN/openssl.log" || die "openssl failed: $(<"$RUN/openssl.log")"
    echo "$token,admin,admin,system:masters" >tokens.csv
    echo "Authorization: Bearer $token" >admin.header
    cat >admin.kubeconfig <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin, namespace: slurm}}]
users: [{name: admin, user: {token: "$token"}}]
clusters:
  - name: lab
    cluster:
      server: https://10.77.0.1:6443
      certificate-authority-data: $(base64 -w0 ca.crt)
END
)

prepare_kube() {
    local controllers='*,bootstrapsigner,tokencleaner'
    if has_slinky; then
        use_cluster_dns kube
    else
        # Stands in for cluster DNS.
        echo "10.77.0.2" slurm-{controller,restapi}.slurm{,.svc,.svc.cluster.local} >>"$RUN/kube/disk/etc/hosts"
        # The Endpoints controller would race with the restoring of hand-made Endpoints.
        controllers+=,-endpoint
    fi
    enable_unit kube /usr/lib/systemd/system/etcd.service
    write_disk kube /etc/audit-policy.yaml <<'END'
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules: [{level: Metadata, users: ["system:serviceaccount:slurm:sna-host-n1", "system:serviceaccount:sna-hosts-slurm:sna-host-n1"]}]
END
    # A short election timeout: a lone member waits one out before it serves.
    printf 'ETCD_HEARTBEAT_INTERVAL=20\nETCD_ELECTION_TIMEOUT=200\n' | write_disk kube /etc/default/etcd
    # With no default route, the API server cannot guess --advertise-address.
    # Tokens are capped as on a managed cluster.
    # Open watches would hold up its stop for a minute.
    add_unit kube kube-apiserver <<'END'
[Unit]
After=etcd.service
[Service]
Type=notify
TimeoutStopSec=1
ExecStart=/opt/kube/bin/kube-apiserver \
    --etcd-servers=http://127.0.0.1:2379 --bind-address=10.77.0.1 --advertise-address=10.77.0.1 \
    --tls-cert-file=/lab/api.crt --tls-private-key-file=/lab/api.key --client-ca-file=/lab/ca.crt \
    --authorization-mode=RBAC --token-auth-file=/lab/tokens.csv --enable-bootstrap-token-auth \
    --service-account-issuer=https://10.77.0.1:6443 --service-cluster-ip-range=10.96.0.0/24 \
    --service-account-key-file=/lab/sa.key --service-account-signing-key-file=/lab/sa.key \
    --service-account-max-token-expiration=24h \
    --audit-policy-file=/etc/audit-policy.yaml --audit-log-path=/var/log/requests-of-n1.log \
    --allow-privileged --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate=/lab/api-client.crt --kubelet-client-key=/lab/api-client.key
END
    add_unit kube kube-controller-manager <<END
[Unit]
After=kube-apiserver.service
[Service]
Restart=on-failure
ExecStart=/opt/kube/bin/kube-controller-manager --horizontal-pod-autoscaler-sync-period=1s \\
    --kubeconfig=/lab/admin.kubeconfig --secure-port=0 --leader-elect=false \\
    --controllers=$controllers --root-ca-file=/lab/ca.crt \\
    --service-account-private-key-file=/lab/sa.key --kube-api-qps=200 --kube-api-burst=400 \\
    --cluster-signing-cert-file=/lab/ca.crt --cluster-signing-key-file=/lab/ca.key
END
}

# Copies to /lab what objects.sh needs on kube.
stage_objects() {
    cp "$HERE/objects.sh" "$HERE/slinky-objects.yaml" "$SHARED/"
    mkdir "$SHARED/crds"
    if [[ -n ${SNA_SHARED:-} ]]; then
        cp "$SNA_SHARED"/slinky/crds/*.yaml "$SHARED/crds/"
    else
        cp "$HERE/slinky-crds.yaml" "$SHARED/crds/"
    fi
}

# Brings Kubernetes to its first state from wherever a test left it, or from nothing.
restore_kube() {
    is_on kube || power_on kube
    has_slinky || on kube bash /lab/objects.sh restore
}
