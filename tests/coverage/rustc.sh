#!/bin/bash
# Cargo's wrapper for the workspace's own crates, so that their dependencies are not built again.
# Bash, since dash would drop variables such as CARGO_BIN_EXE_slurm-node-agent.
# Counters live in a shared mapping of the profile, which keeps those of a process that is killed.
exec "$@" -C instrument-coverage -C llvm-args=-runtime-counter-relocation \
    -C llvm-args=-instrprof-atomic-counter-update-all
