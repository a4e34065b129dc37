#!/bin/bash
# The entry point of the lab's Slurm image. The operator passes only arguments and variables, which tell the daemon.
set -euo pipefail

if [[ -v SLURMRESTD_SECURITY ]]; then
    exec slurmrestd "$@"
elif [[ -v SACKD_OPTIONS ]]; then
    # There is no sshd: use kubectl exec.
    read -ra options <<<"$SACKD_OPTIONS"
    exec sackd -D "${options[@]}"
elif [[ ${1:-} == -Z ]]; then
    # The operator quotes the value of --conf for a shell.
    exec bash -c "exec slurmd -D $*"
else
    exec slurmctld -D "$@"
fi
