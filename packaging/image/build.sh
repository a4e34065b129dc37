#!/bin/bash
# Makes the image: the binary, the libraries that it loads and the CA certificates, all from this
# Debian or Ubuntu machine. It needs no registry or container engine.
# usage: build.sh BINARY amd64|arm64 VERSION OUTPUT
set -euo pipefail
(($# == 4)) || { sed -n '4s/^# //p' "$0" >&2 && exit 2; }
binary=$1 arch=$2 version=$3 output=$4
HERE=$(dirname "$(realpath "$0")")
# Not /etc/ssl, which also holds the authorities that this machine's owner added.
CERTIFICATES=/usr/share/ca-certificates/mozilla

die() {
    echo "image: $*" >&2
    exit 1
}

case $arch in
amd64) triplet=x86_64-linux-gnu machine=X86-64 ;;
arm64) triplet=aarch64-linux-gnu machine=AArch64 ;;
*) die "ARCH must be amd64 or arm64, not $arch" ;;
esac
command -v dpkg >/dev/null || die "the image is made from the packages of Debian or Ubuntu; build it there"
[[ -f $binary ]] || die "no binary at $binary"

if [[ $arch == "$(dpkg --print-architecture)" ]]; then
    libraries=/lib/$triplet packages=("libc6:$arch" "libgcc-s1:$arch" ca-certificates)
else
    libraries=/usr/$triplet/lib packages=("libc6-$arch-cross" "libgcc-s1-$arch-cross" ca-certificates)
fi
if [[ ! -e $libraries/libgcc_s.so.1 || ! -e $CERTIFICATES ]] || ! command -v readelf >/dev/null; then
    sudo=()
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" apt-get -o DPkg::Lock::Timeout=300 install -qqy --no-install-recommends binutils "${packages[@]}"
fi
export LC_ALL=C
[[ $(readelf --file-header "$binary") == *"$machine"* ]] || die "$binary is not a program for $arch"

umask 022
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

add_libraries_of() {
    local name
    for name in $(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
        [[ ! -e $root/lib/$triplet/$name ]] || continue
        install -D "$libraries/$name" "$root/lib/$triplet/$name"
        add_libraries_of "$libraries/$name"
    done
}

install -D "$binary" "$root/usr/bin/slurm-node-agent"
add_libraries_of "$binary"
loader=$(readelf --program-headers "$binary" | sed -n 's/.*interpreter: \(.*\)\]/\1/p')
if [[ -n $loader ]]; then
    mkdir -p "$root${loader%/*}"
    ln -s "/lib/$triplet/${loader##*/}" "$root$loader"
fi
awk 1 "$CERTIFICATES"/*.crt | install -D -m 644 /dev/stdin "$root/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 "$HERE/../../LICENSE" "$root/usr/share/doc/slurm-node-agent/copyright"
"$HERE/../notices.sh" "$arch" >"$root/usr/share/doc/slurm-node-agent/THIRD-PARTY-NOTICES"
install -d -m 1777 "$root/tmp"
printf '%s\n' root:x:0:0::/:/sbin/nologin nonroot:x:65532:65532::/:/sbin/nologin >"$root/etc/passwd"
printf '%s\n' root:x:0: nonroot:x:65532: >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"

# Where vulnerability scanners look in an image that has no package manager.
install -m 644 /etc/os-release "$root/etc/"
mkdir -p "$root/var/lib/dpkg/status.d"
for package in "${packages[@]}"; do
    name=${package%:*}
    dpkg-query --status "$package" >"$root/var/lib/dpkg/status.d/$name"
    [[ ! -e /usr/share/doc/$name/copyright ]] || install -D -m 644 {,"$root"}"/usr/share/doc/$name/copyright"
done

mkdir -p "$(dirname "$output")"
"$HERE/archive.sh" "$root" "slurm-node-agent:$version" "$arch" '{
    "Entrypoint": ["/usr/bin/slurm-node-agent"], "User": "65532:65532",
    "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
    "Labels": {"org.opencontainers.image.title": "slurm-node-agent", "org.opencontainers.image.version": "'"$version"'"}
}' "$output"
