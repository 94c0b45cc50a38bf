#!/usr/bin/env bash
# Makes a stand-in for the official Node image, with no image registry: Debian by debootstrap, Node 22
# from conda-forge, and this machine's trust in its package mirrors. Needs root.
#
#   interop/base-image.sh FOLDER
set -euo pipefail
root=$1

unshare --mount debootstrap --variant=minbase --include=ca-certificates bookworm "$root" >/dev/null
micromamba create -q -y --always-copy -p "$root/opt/node" --relocate-prefix /opt/node -c conda-forge nodejs=22 >/dev/null
ln -s /opt/node/bin/{node,npm,npx} "$root/usr/local/bin/"

cp -R /usr/local/share/ca-certificates "$root/usr/local/share/"
chroot "$root" update-ca-certificates >/dev/null
{
  echo '[global]'
  echo 'cert = /etc/ssl/certs/ca-certificates.crt'
  python3 -m pip config list 2>/dev/null | sed -n "s/^[a-z:]*\.index-url='\(.*\)'/index-url = \1/p" | tail -n 1
} >"$root/etc/pip.conf"
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/usr/share/{doc,man,locale}/*
