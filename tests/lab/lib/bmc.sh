# shellcheck shell=bash
# A BMC for a worker: sushy-tools' Redfish emulator on ctl, and a loop that works the worker's power as it says.

BMC_PASSWORD=lab-bmc-password

bmc_address() { echo "10.77.0.$((200 + ${1#n}))"; }

bmc_system() { echo "https://$(bmc_address "$1")/redfish/v1/Systems/$(<"$RUN/$1/firmware/dmi/id/product_uuid")"; }

bmc_power() {
    on ctl curl -fsS --max-time 5 --cacert /lab/ca.crt -u "admin:$BMC_PASSWORD" "$(bmc_system "$1")" |
        grep -oP '"PowerState": "\K\w+'
}

# Until ctl is reset. The controller finds it as HOST-bmc, by the Secret bmcs.
start_bmc() {
    [[ $1 == n* ]] || die "only a worker has a BMC"
    local address
    address=$(bmc_address "$1")
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$1-bmc" \
        -keyout "$SHARED/tmp/$1-bmc.key" -out "$SHARED/tmp/$1-bmc.crt" -CA "$SHARED/ca.crt" -CAkey "$SHARED/ca.key" \
        -addext "subjectAltName=DNS:$1-bmc,IP:$address" -addext basicConstraints=CA:FALSE 2>/dev/null
    on ctl sh -es <<END
export PYTHONPATH=/opt/burn-in/python PYTHONPYCACHEPREFIX=/var/cache/python
ip address add $address/24 dev eth0
mkdir -p /var/lib/bmc/$1
cd /var/lib/bmc/$1
python3 -c 'import bcrypt; print("admin:" + bcrypt.hashpw(b"$BMC_PASSWORD", bcrypt.gensalt(4)).decode())' >users
cat >emulator.conf <<CONF
SUSHY_EMULATOR_STATE_DIR = "\$PWD"
SUSHY_EMULATOR_AUTH_FILE = "\$PWD/users"
SUSHY_EMULATOR_FAKE_SYSTEMS = [
    {"uuid": "$(<"$RUN/$1/firmware/dmi/id/product_uuid")", "name": "$1", "power_state": "On", "nics": []}
]
CONF
systemd-run --quiet --unit $1-bmc -E PYTHONPATH -E PYTHONPYCACHEPREFIX python3 -m sushy_tools.emulator.main --fake \
    --config \$PWD/emulator.conf --interface $address --port 443 \
    --ssl-certificate /lab/tmp/$1-bmc.crt --ssl-key /lab/tmp/$1-bmc.key
END
    on kube sh -es >/dev/null <<END
echo $address $1-bmc >>/etc/hosts
kubectl create secret generic bmcs --from-literal 'address=https://{name}-bmc' --from-literal username=admin \
    --from-literal password=$BMC_PASSWORD --from-file /lab/ca.crt --dry-run=client -o yaml | kubectl apply -f -
END
    await bmc_power "$1"
    mkdir -p "$RUN/$1-bmc"
    launch "$1-bmc" "$SELF" _bmc "$1"
}

# It also boots a worker that has rebooted itself, as firmware would.
follow_bmc() {
    while sleep 1; do
        case $(bmc_power "$1") in
        On) is_on "$1" || "$SELF" boot "$1" ;;
        Off) ! is_on "$1" || "$SELF" poweroff "$1" ;;
        esac
    done
}

stop_bmcs() {
    local folder
    for folder in "$CGROUP"/*-bmc; do kill_cgroup "$folder"; done
}

# Its kernel still answers, as that of a host whose disk has gone would.
hang_host() { echo 1 >"$CGROUP/$1/cgroup.freeze"; }
