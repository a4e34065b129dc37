#!/bin/bash
# usage: packaging/repo.sh FOLDER PACKAGE...
# Adds debs and rpms to the repositories FOLDER/apt and FOLDER/rpm, and signs them. FOLDER/key.asc is the public key.
#   SIGNING_KEY   the id or address of a secret key in gpg's keyring
set -euo pipefail
umask 022
# shellcheck source=packaging/tools.sh
. "$(dirname "$0")/tools.sh"
(($# >= 2)) || die "usage: $0 FOLDER PACKAGE..."
need gpg:gnupg apt-ftparchive:apt-utils createrepo_c:createrepo-c rpmsign:rpm
[[ -n ${SIGNING_KEY:-} ]] || die "set SIGNING_KEY to a key from 'gpg --list-secret-keys'"
gpg --list-secret-keys -- "$SIGNING_KEY" &>/dev/null || die "gpg has no secret key $SIGNING_KEY"
fingerprint=$(gpg --list-secret-keys --with-colons -- "$SIGNING_KEY" | awk -F: '$1 == "fpr" && !seen++ { print $10 }')
sign() { gpg --batch --yes --local-user "$fingerprint" --digest-algo SHA512 --armor "$@"; }

out=$1
shift
for package; do
    [[ -f $package && ($package == *.deb || $package == *.rpm) ]] || die "$package is no deb or rpm: run 'make packages' first"
done
mkdir -p "$out"/{apt,rpm}
for package; do
    if [[ $package == *.deb ]]; then
        cp -- "$package" "$out/apt/"
    else
        cp -- "$package" "$out/rpm/"
        rpmsign --addsign -D "__gpg $(command -v gpg)" -D "_gpg_name $fingerprint" "$out/rpm/${package##*/}" >/dev/null
    fi
done
cd "$out"
gpg --armor --export "$fingerprint" >key.asc

# A flat repository, since one package serves every distribution.
rm -f apt/InRelease
(cd apt && apt-ftparchive packages . >Packages)
release=$(apt-ftparchive -o APT::FTPArchive::Release::Origin=slurm-node-agent release apt)
sign --clearsign --output apt/InRelease <<<"$release"

createrepo_c --quiet --general-compress-type gz rpm
sign --detach-sign rpm/repodata/repomd.xml
