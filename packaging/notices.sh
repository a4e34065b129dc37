#!/bin/bash
# usage: packaging/notices.sh amd64|arm64 [WORKSPACE]
# Prints the copyright notices and licences of the crates that are linked into the binary, from the crates' own files.
set -euo pipefail
repository=$(realpath "$(dirname "$0")/..")
# shellcheck source=packaging/tools.sh
. "$repository/packaging/tools.sh"

# Under sudo, the toolchain and the crates may be the caller's.
if [[ -n ${SUDO_USER:-} && $EUID == 0 && $SUDO_USER != root ]] && ! cargo --version &>/dev/null; then
    exec sudo -u "$SUDO_USER" -H env "PATH=$PATH" "$0" "$@"
fi

case ${1:-} in
amd64) triple=x86_64-unknown-linux-gnu ;;
arm64) triple=aarch64-unknown-linux-gnu ;;
*) die "usage: $0 amd64|arm64 [WORKSPACE]" ;;
esac
cd "${2:-$repository}"
need jq:jq
export LC_ALL=C

standard_library=$("${RUSTC:-rustc}" --print sysroot)/share/doc/rust/COPYRIGHT-library.html
[[ -s $standard_library ]] || die "$standard_library is missing: use a Rust toolchain from rustup"

# The metadata alone will not do: its graph has the features that tests turn on.
linked=$(cargo tree --quiet --locked --package slurm-node-agent --target "$triple" --edges normal,no-proc-macro --prefix none)
crates=$(cargo metadata --quiet --locked --format-version 1 --filter-platform "$triple" | jq -r --arg linked "$linked" '
    ($linked | split("\n") | map({key: (split(" ")[:2] | join(" ")), value: true}) | from_entries) as $is_linked
    | .workspace_members as $ours
    | .packages | sort_by(.name, .version)[]
    | select($is_linked["\(.name) v\(.version)"] and (.id | IN($ours[]) | not))
    | ["\(.name) \(.version)", (.manifest_path | rtrimstr("/Cargo.toml")), .license, .license_file, (.authors | join(", "))]
    | map(. // "") | join("\u001f")')

# licence_files FOLDER NAMED-FILE: those further down belong to code that the crate took from others.
licence_files() {
    cd "$1"
    {
        find . -regextype posix-extended -regex '\./(tests|benches|examples|target)' -prune -o -type f -size +0 ! -name '*.rs' \
            -iregex '.*/((un)?licen[cs]es?|copying|copyright|notices?|authors)([-._][^/]*|/.*)?' -printf '%P\n'
        [[ ! -f $2 || ! -s $2 ]] || echo "$2"
    } | sort -u
}

index='' texts=() lacking=()
declare -A holders file_of
while IFS=$'\x1f' read -r crate folder licence named authors; do
    mapfile -t files < <(licence_files "$folder" "$named")
    if ! printf '%s\n' "${files[@]}" | grep -viE '^$|(^|/)(authors|notices?)[^/]*$' >/dev/null; then
        # Of the usual licences, only this one has a text that names no copyright holder.
        [[ $licence =~ ^(MIT( OR |/))?Apache-2\.0$ ]] || { lacking+=("$crate") && continue; }
        files+=("$repository/LICENSE")
    fi
    index+="$crate${licence:+ ($licence)}"$'\n'${authors:+"    by $authors"$'\n'}
    while read -r sum file; do
        name=$file
        if [[ $file == /* ]]; then name="the licence that its manifest names"; else file=$folder/$file; fi
        [[ -v holders[$sum] ]] || texts+=("$sum")
        file_of[$sum]=$file
        holders[$sum]+="$crate: $name"$'\n'
    done < <(cd "$folder" && sha256sum -- "${files[@]}")
done <<<"$crates"
((${#lacking[@]} == 0)) ||
    die "these crates have no licence file, so the packages cannot carry their notices: ${lacking[*]}. Use another version or another crate"

heading() { printf '\n%s\n%s%s\n\n' "$rule" "$1" "$rule"; }
printf -v rule '=%.0s' {1..80}

echo "slurm-node-agent contains these Rust crates, and Rust's standard library. Their notices follow the list."
printf '\n%s' "$index"
for sum in "${texts[@]}"; do
    heading "${holders[$sum]}"
    printf '%s\n' "$(<"${file_of[$sum]}")"
done
heading "Rust's standard library: ${standard_library##*/}"$'\n'
sed "s/<[^>]*>//g; s/&#34;/\"/g; s/&#39;/'/g; s/&#60;/</g; s/&#62;/>/g; s/&#38;/\&/g; s/[[:space:]]*\$//" "$standard_library" | cat -s
