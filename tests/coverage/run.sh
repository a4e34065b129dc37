#!/bin/bash
# usage: tests/coverage/run.sh CMD...
# Runs CMD with the workspace built to count its lines, in the lab too, and reports on agent/.
set -euo pipefail
cd "$(dirname "$0")/../.."

LEAST_PERCENT=80
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
PATH=$(rustc --print target-libdir)/../bin:/usr/lib/llvm-$llvm/bin:$PATH
if [[ $(llvm-cov --version 2>&1) != *"version $llvm."* ]]; then
    echo "llvm-cov $llvm is missing: run \`rustup component add llvm-tools\`, or install llvm-$llvm" >&2
    exit 1
fi

export SNA_PROFILES=$target/coverage
rm -rf "$SNA_PROFILES"
install -d -m 1777 "$SNA_PROFILES"
status=0
RUSTC_WORKSPACE_WRAPPER=$PWD/tests/coverage/rustc.sh LLVM_PROFILE_FILE=$SNA_PROFILES/unit-%m%c.profraw "$@" || status=$?

# Only the product's binary is read, so the tests' own lines are not counted.
llvm-profdata merge --sparse --failure-mode=all -o "$SNA_PROFILES/all.profdata" "$SNA_PROFILES"/lab-*.profraw
llvm-cov report --instr-profile "$SNA_PROFILES/all.profdata" "$target/debug/slurm-node-agent" agent >"$SNA_PROFILES/report.txt"
read -r lines missed < <(awk '$1 == "TOTAL" {print $8, $9}' "$SNA_PROFILES/report.txt")
echo "$((lines - missed)) of $lines lines ran, $((100 * (lines - missed) / lines))%. By file: $SNA_PROFILES/report.txt"
((100 * (lines - missed) > LEAST_PERCENT * lines)) || status=1
exit "$status"
