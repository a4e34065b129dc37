#!/bin/bash
# usage: packaging/lint.sh BINARY
# Packages BINARY, and fails on any error of lintian or rpmlint. It lints the Ansible role too.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/tools.sh
need lintian:lintian rpmlint:rpmlint rpmbuild:rpm readelf:binutils shellcheck:shellcheck ansible-lint:ansible-lint

shellcheck --external-sources deb/{postinst,prerm,postrm} rpm/{post,preun,postun}
LC_ALL=C.UTF-8 ansible-lint --offline --strict --profile production ansible/roles/slurm_node_agent </dev/null 2>&1 | cat

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
packaging/package.sh --fast "$1" "$work" >/dev/null

# Every example in the commented config must be a setting that the agent takes.
sed 's/^#\([a-z[]\)/\1/' packaging/config.toml >"$work/uncommented.toml"
"$1" config check "$work/uncommented.toml"

rpmlint --rpmlintrc rpm/rpmlintrc "$work"/*.rpm &>"$work/rpmlint.log" &
rpmlint=$!
status=0
# --fast is the cause of those two tags.
lintian --allow-root --fail-on error --suppress-tags uses-no-compression-for-control-tarball,uses-no-compression-for-data-tarball \
    "$work"/*.deb || status=1
wait "$rpmlint" || status=1
grep -E ': [EW]: |checked;' "$work/rpmlint.log" || cat "$work/rpmlint.log"
exit $status
