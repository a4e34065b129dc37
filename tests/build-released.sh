#!/bin/bash
# Builds an earlier commit for the upgrade test: its binary and its unit, in TARGET/released.
# usage: build-released.sh COMMIT TARGET
set -euo pipefail
cd "$(dirname "$0")/.."

(($# == 2)) || { echo "usage: build-released.sh COMMIT TARGET" >&2 && exit 2; }
commit=$1
target=$(realpath -m "$2")
out=$target/released
work=$out/work

[[ ! -x $out/slurm-node-agent || $(cat "$out/commit" 2>/dev/null) != "$commit" ]] || exit 0
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    if [[ $(git rev-parse --is-shallow-repository 2>/dev/null) == true ]]; then
        echo "The upgrade test needs commit $commit, and this clone is shallow: run git fetch --unshallow" >&2
    else
        echo "The upgrade test needs commit $commit: run it in a git clone with the project's history" >&2
    fi
    exit 1
fi

rm -rf "$out"
mkdir -p "$work"/{source,target/debug/deps}
trap 'rm -rf "$work"' EXIT
git archive "$commit" | tar -x -C "$work/source"

# In one target folder, cargo would take the two commits' crates for the same and overwrite ours. So this
# build gets its own, with the dependencies that are compiled. What cargo rewrites in place is copied.
if [[ -d $target/debug/deps ]]; then
    cp -a "$target"/debug/{.fingerprint,build} "$work/target/debug/"
    rm -rf "$work"/target/debug/.fingerprint/{sna-,slurm-node-agent-}*
    find "$target/debug/deps" -maxdepth 1 -name 'lib*' ! -name 'libsna_*' ! -name 'libslurm_node_agent*' \
        -exec ln -t "$work/target/debug/deps" {} +
fi

# Naming a test turns on the features that `make build-tests` compiled the dependencies with.
(cd "$work/source" && CARGO_TARGET_DIR=$work/target CARGO_INCREMENTAL=0 \
    cargo build --locked --workspace --bin slurm-node-agent --test lab)
cp "$work/target/debug/slurm-node-agent" "$work/source/systemd/slurm-node-agent.service" "$out/"
echo "$commit" >"$out/commit"
