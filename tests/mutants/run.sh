#!/bin/bash
# Breaks three rules of the step, one at a time, and fails unless chaos's checker reports each.
# usage: run.sh TARGET
set -euo pipefail
cd "$(dirname "$0")/../.."

(($# == 1)) || { echo "usage: run.sh TARGET" >&2 && exit 2; }
target=$1
out=$target/mutants
mkdir -p "$out"

# usage: build NAME FILE OLD NEW
build() (
    file=agent/plan/src/node/$2
    text=$(<"$file")
    [[ $text == *"$3"* ]] || { echo "$file no longer has \"$3\": update $0" >&2 && exit 1; }
    cp "$file" "$out/original"
    trap 'cp "$out/original" "$file"' EXIT
    printf '%s\n' "${text/"$3"/"$4"}" >"$file"
    cargo build --quiet --workspace --lib --bins --test e2e
    cp "$target/debug/slurm-node-agent" "$out/$1"
)

build never-reserves rules/close.rs 'let wanted = (!self.holds.is_empty() || guards_opening)' 'let wanted = guards_opening'
build lifts-foreign-drains ownership.rs 'if !record.closed() {' \
    'if record.drain { DrainOwner::Agent } else if !record.closed() {'
build resume-clears-unshown-faults rules/close.rs 'self.recheck(shown)' 'self.recheck(shown.max(self.observed.checks.sequence))'
make build-tests

status=0
for mutant in never-reserves lifts-foreign-drains resume-clears-unshown-faults; do
    SNA_BIN=$out/$mutant tests/lab/lab.sh with "$(<"$target/e2e.path")" chaos::focused_run --ignored --nocapture \
        &>"$out/$mutant.log" || true
    echo "$mutant: $(grep -c VIOLATION "$out/$mutant.log") violations"
    grep -m 2 VIOLATION "$out/$mutant.log" || status=1
done
exit "$status"
