#!/bin/bash
# A Slinky-like Slurm cluster on one machine. See docs/lab.md.
#
#   build                  install what the lab needs and make its root file system
#   up | down | status     start the lab, stop it, list its hosts; with SNA_SLINKY_MANAGER and
#                          SNA_SLINKY_CHART set, up runs Slinky's real operator
#   with CMD...            up, run CMD as the calling user, down
#   exec HOST CMD...       run CMD as root on kube, ctl, n1, n2, ...
#   reboot HOST            cut the power and boot again; also poweroff HOST, boot HOST
#   reset HOST             boot a worker or ctl from a pristine disk
#   swap-board HOST        cut a worker's power, and boot its disk under a new DMI UUID
#   clone HOST FROM        boot a worker from a copy of another's disk
#   fresh [--bare]         make the whole lab pristine, then install (unless --bare)
#   install [HOST...]      install slurm-node-agent; on kube also its CRDs and controller
#   set-conf KEY=VALUE...  change slurm.conf and its ConfigMap, and restart slurmctld
#   by-hand HOST           join HOST to Slurm without the agent
#   kubelet HOST           make a worker a Kubernetes Node, with the image; the chart is in /lab/chart
#   cable HOST SWITCH      plug a worker into a switch, both with lldpd; - pulls the cable
#   tools HOST             install stress-ng, fio and iperf3
#   admin-tools HOST       install Ansible, apt, dnf, cloud-init and Prometheus; on a worker, start sshd
#   bmc HOST               give a worker a Redfish BMC, which the Secret bmcs names
#   hang HOST              freeze every process of a host, until its power is cut
#   accounting             start slurmdbd on ctl, and enforce associations
#   overlay ...            put the pods behind an overlay's routes and NAT
# shellcheck source-path=SCRIPTDIR
set -euo pipefail

SELF=$(realpath "$0")
HERE=${SELF%/*}
REPO=${HERE%/tests/lab}
export SNA_LAB=${SNA_LAB:-${TMPDIR:-/var/tmp}/slurm-node-agent-lab}
[[ $SNA_LAB == /* ]] || SNA_LAB=$PWD/$SNA_LAB
# Labs with different names run side by side from one build.
NAME_SUFFIX=${SNA_LAB_NAME:+-$SNA_LAB_NAME}
RUN=$SNA_LAB/run$NAME_SUFFIX
LOCK=$SNA_LAB/lab$NAME_SUFFIX.lock
SHARED=$RUN/shared

source "$HERE/lib/common.sh"
source "$HERE/lib/build.sh"
source "$HERE/lib/host.sh"
source "$HERE/lib/kube.sh"
source "$HERE/lib/kubelet.sh"
source "$HERE/lib/network.sh"
source "$HERE/lib/burn-in.sh"
source "$HERE/lib/admin.sh"
source "$HERE/lib/bmc.sh"
source "$HERE/lib/slurm.sh"
source "$HERE/lib/accounting.sh"
source "$HERE/lib/overlay.sh"
source "$HERE/lib/slinky.sh"
source "$HERE/lib/product.sh"
source "$HERE/lib/lifecycle.sh"

[[ $NAME_SUFFIX =~ ^[[:alnum:]-]*$ ]] || die "SNA_LAB_NAME may hold only letters, digits and -"

usage() {
    sed -n '/^# shellcheck/q; 2,$s/^# \?//p' "$SELF" >&2
    exit 2
}

case ${1:-} in
with)
    (($# > 1)) || usage
    SNA_LAB_OWNER=$$ "$SELF" up
    trap '"$SELF" down' EXIT
    "${@:2}"
    exit
    ;;
build | up | down | status | fresh | install | accounting | overlay | _keep | _init | _bmc) ;;
reboot | poweroff | boot | reset | swap-board | by-hand | kubelet | tools | admin-tools | bmc | hang) (($# == 2)) || usage ;;
cable | clone) (($# == 3)) || usage ;;
set-conf) (($# > 1)) || usage ;;
exec) (($# > 2)) || usage ;;
*) usage ;;
esac

become_root "$@"
umask 022
PATH=$PATH:/usr/sbin:/sbin

case $1 in
build | up | down)
    claim_folder
    "$1"
    exit
    ;;
esac

load_settings
case $1 in
exec | reboot | poweroff | boot | reset | swap-board | clone | by-hand | kubelet | cable | tools | admin-tools | bmc | hang)
    check_host "$2"
    : >"$RUN/$2/used"
    ;;
esac

case $1 in
fresh | set-conf | by-hand) ! has_slinky || die "$1 needs a lab without Slinky's real operator" ;;
esac

case $1 in
status) status ;;
exec) on "${@:2}" ;;
poweroff) power_off "$2" ;;
boot) is_on "$2" || power_on "$2" ;;
reboot)
    power_off "$2"
    power_on "$2"
    ;;
reset) reset_host "$2" ;;
swap-board) swap_board "$2" ;;
clone) clone_host "$2" "$3" ;;
fresh) fresh "${@:2}" ;;
install) install_product "${@:2}" ;;
set-conf) set_slurm_conf "${@:2}" ;;
by-hand) join_by_hand "$2" ;;
kubelet) start_kubelet "$2" ;;
cable) cable "$2" "$3" ;;
tools) install_burn_in_tools "$2" ;;
admin-tools) install_admin_tools "$2" ;;
bmc) start_bmc "$2" ;;
hang) hang_host "$2" ;;
accounting) start_accounting "${@:2}" ;;
overlay) start_overlay "${@:2}" ;;
_keep) keep ;;
_bmc) follow_bmc "$2" ;;
_init) init "${@:2}" ;;
esac
