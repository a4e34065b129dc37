# shellcheck shell=bash
# slurmdbd and MariaDB on ctl, named as Slinky names them, with associations enforced.

# Until ctl is reset. Only root has an association at first.
start_accounting() {
    (($# == 0)) || usage
    on ctl sh -es <<'END'
echo 10.77.0.2 slurm-accounting >>/etc/hosts
install -d -o nobody /var/lib/accounting
mariadbd='mariadbd --no-defaults --user=nobody --datadir=/var/lib/accounting --innodb-flush-log-at-trx-commit=0
    --innodb-log-file-size=8M --innodb-use-native-aio=0 --innodb-snapshot-isolation=OFF'
# slurmdbd's stored procedures need the system tables. With libmariadb 11.8.9 it dies if it has to create its database.
printf '%s;\n' 'CREATE DATABASE slurm_acct_db' 'CREATE DATABASE mysql' 'USE mysql' |
    cat - /usr/share/mariadb/mariadb_system_tables.sql | $mariadbd --bootstrap --log-warnings=0
systemd-run --quiet --unit mariadb --service-type notify \
    $mariadbd --skip-grant-tables --bind-address=127.0.0.1 --socket=/var/lib/accounting/socket
install -m 600 -o slurm -g slurm /dev/stdin /etc/slurm/slurmdbd.conf <<CONF
DbdHost=localhost
DbdPort=6819
SlurmUser=slurm
AuthType=auth/slurm
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=/etc/slurm/jwt.key
AuthInfo=use_client_ids
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=slurm
CONF
systemctl start slurmdbd
# With slurmdbd, Slinky's slurmrestd serves its API too.
mkdir -p /etc/systemd/system/slurmrestd.service.d
printf '[Service]\nExecStart=\nExecStart=/usr/sbin/slurmrestd -s openapi/slurmctld,openapi/slurmdbd 10.77.0.2:6820\n' \
    >/etc/systemd/system/slurmrestd.service.d/accounting.conf
systemctl daemon-reload
systemctl stop slurmrestd
END
    await on ctl bash -c ': </dev/tcp/10.77.0.2/6819'
    on kube sh -es >/dev/null <<'END'
kubectl create service loadbalancer slurm-accounting --tcp 6819
kubectl patch service slurm-accounting --subresource status --type merge \
    -p '{"status": {"loadBalancer": {"ingress": [{"ip": "10.77.0.2"}]}}}'
END
    set_slurm_conf AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=slurm-accounting \
        AccountingStoragePort=6819 AccountingStorageEnforce=associations,limits,qos
    await on ctl sh -c 'sacctmgr -nP show association user=root format=cluster | grep -x slurm_slurm'
}
