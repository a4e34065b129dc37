#!/bin/bash
# usage: packaging/package.sh [--fast] BINARY FOLDER
# Writes a deb and an rpm of BINARY into FOLDER. --fast leaves them uncompressed.
#   RELEASE         the packages' revision; default 1
#   NATIVE_BINARY   writes the manual if BINARY is for another architecture; default: a debug build
set -euo pipefail
umask 022

deb_compression=xz rpm_compression=w6.xzdio
if [[ ${1:-} == --fast ]]; then
    deb_compression=none rpm_compression=w0.gzdio
    shift
fi
# shellcheck source=packaging/tools.sh
. "$(dirname "$0")/tools.sh"
[[ $# == 2 && -f $1 ]] || die "usage: $0 [--fast] BINARY FOLDER"
binary=$(realpath "$1") out=$(realpath -m "$2") native=${NATIVE_BINARY:+$(realpath "$NATIVE_BINARY")}
cd "$(dirname "$0")/.."
need readelf:binutils dpkg-deb:dpkg rpmbuild:rpm

NAME=slurm-node-agent
MAINTAINER="The slurm-node-agent authors <authors@slurm-node-agent.invalid>"
RELEASE=${RELEASE:-1}
export LC_ALL=C TZ=UTC SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

case $(readelf --file-header "$binary") in
*X86-64*) deb_arch=amd64 rpm_arch=x86_64 ;;
*AArch64*) deb_arch=arm64 rpm_arch=aarch64 ;;
*) die "$binary is neither for x86-64 nor for AArch64" ;;
esac
floor=$(glibc_floor "$binary")
[[ -n $floor ]] || die "$binary is not linked to glibc, without which it cannot load NVML"
if [[ $rpm_arch == "$(uname -m)" ]]; then
    native=$binary
elif [[ -z $native ]]; then
    cargo build -p $NAME
    native=${CARGO_TARGET_DIR:-target}/debug/$NAME
fi
version=$("$native" --version)
# Both formats sort 1.0.0~rc.1 before 1.0.0.
version=$(tr - '~' <<<"${version#* }")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
packaging/notices.sh $deb_arch >"$work/notices"

# put ROOT/PATH [MODE]: writes standard input.
put() { install -D -m "${2:-644}" /dev/stdin "$1"; }

# fill TEMPLATE [SED-OPTION...]
fill() {
    sed -e "s/@VERSION@/$version/g; s/@RELEASE@/$RELEASE/g; s/@MAINTAINER@/$MAINTAINER/g" \
        -e "s/@DATE@/$(date -Rd "@$SOURCE_DATE_EPOCH")/; s/@DAY@/$(date -d "@$SOURCE_DATE_EPOCH" '+%a %b %d %Y')/" \
        "${@:2}" "$1"
}

# A script may run when none of the package's files exist, so it carries what it sources.
with_hooks() { sed -e '\|^\. packaging/hooks.sh$|{r packaging/hooks.sh' -e 'd}' "$1"; }

lay_out_common() {
    local root=$1 strip=()
    [[ $(readelf --section-headers "$binary") != *.symtab* ]] || strip=(--strip)
    install -D "${strip[@]}" "$binary" "$root/usr/bin/$NAME"
    put "$root/usr/lib/systemd/system/$NAME.service" <systemd/$NAME.service
    put "$root/etc/$NAME/config.toml" <packaging/config.toml
    mkdir "$root/etc/$NAME"/{conf.d,checks.d,tests.d}
    "$native" man-pages "$root/usr/share/man/man1"
    gzip -9n "$root"/usr/share/man/man1/*
    "$native" completions bash | put "$root/usr/share/bash-completion/completions/$NAME"
    "$native" completions fish | put "$root/usr/share/fish/vendor_completions.d/$NAME.fish"
}

make_deb() {
    local root=$1 script libraries="libc6 (>= $floor)"
    "$native" completions zsh | put "$root/usr/share/zsh/vendor-completions/_$NAME"
    put "$root/usr/share/doc/$NAME/copyright" <deb/copyright
    gzip -9n <"$work/notices" | put "$root/usr/share/doc/$NAME/THIRD-PARTY-NOTICES.gz"
    put "$root/usr/share/lintian/overrides/$NAME" <deb/lintian-overrides
    fill deb/changelog | gzip -9n | put "$root/usr/share/doc/$NAME/changelog.Debian.gz"
    [[ $(readelf --dynamic "$binary") != *libgcc_s* ]] || libraries+=", libgcc-s1"
    fill deb/control -e "s/@ARCH@/$deb_arch/; s/@LIBRARIES@/$libraries/; s/@SIZE@/$(du -sk --apparent-size "$root" | cut -f1)/" |
        put "$root/DEBIAN/control"
    echo /etc/$NAME/config.toml | put "$root/DEBIAN/conffiles"
    (cd "$root" && find usr -type f | sort | xargs md5sum) | put "$root/DEBIAN/md5sums"
    for script in postinst prerm postrm; do with_hooks "deb/$script" | put "$root/DEBIAN/$script" 755; done
    local file=$out/${NAME}_$version-${RELEASE}_$deb_arch.deb
    dpkg-deb --root-owner-group "-Z$deb_compression" --build "$root" "$file" >/dev/null
    echo "$file"
}

make_rpm() {
    local root=$1 top script
    top=$(dirname "$root")
    "$native" completions zsh | put "$root/usr/share/zsh/site-functions/_$NAME"
    put "$root/usr/share/licenses/$NAME/LICENSE" <LICENSE
    put "$root/usr/share/licenses/$NAME/THIRD-PARTY-NOTICES" <"$work/notices"
    put "$root/usr/lib/systemd/system-preset/80-$NAME.preset" <rpm/80-$NAME.preset
    for script in post preun postun; do with_hooks "rpm/$script" >"$top/$script"; done
    fill rpm/$NAME.spec >"$top/$NAME.spec"
    rpmbuild -bb --target "$rpm_arch-linux" "$top/$NAME.spec" \
        -D "_topdir $top" -D "_sourcedir $top" -D "_dbpath $top/db" -D "_rpmdir $out" \
        -D "_rpmfilename $NAME-$version-$RELEASE.$rpm_arch.rpm" -D "_binary_payload $rpm_compression" \
        -D "_buildhost $NAME.invalid" -D "use_source_date_epoch_as_buildtime 1" \
        -D "clamp_mtime_to_source_date_epoch 1" &>"$top/log" || die "rpmbuild failed:"$'\n'"$(<"$top/log")"
    echo "$out/$NAME-$version-$RELEASE.$rpm_arch.rpm"
}

lay_out_common "$work/deb"
mkdir "$work/rpm"
cp -al "$work/deb" "$work/rpm/root"
make_deb "$work/deb"
make_rpm "$work/rpm/root"
