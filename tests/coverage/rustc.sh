#!/bin/sh
# Cargo's wrapper for the workspace's own crates, so that their dependencies are not built again.
# Counters live in a shared mapping of the profile, which keeps those of a process that is killed.
exec "$@" -C instrument-coverage -C llvm-args=-runtime-counter-relocation \
    -C llvm-args=-instrprof-atomic-counter-update-all
