#!/bin/bash
# Installs Intel's Metrics Discovery and Metrics Library, for the family eu: add-metrics.sh 'ADDRESS#sha256=CHECKSUM ...'
set -euo pipefail

die() { echo "METRICS_PACKAGES: $1" >&2 && exit 1; }

read -rd '' -a entries <<<"${1//,/ }" || true
((${#entries[@]})) || exit 0

work=$(mktemp -d)
for number in "${!entries[@]}"; do
  [[ ${entries[number]} =~ ^(https?://[^#]+)#sha256=([0-9a-fA-F]{64})$ ]] ||
    die "entry $((number + 1)) is not ADDRESS#sha256=CHECKSUM"
  /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User=root -o Acquire::Retries=3 \
    download-file "${BASH_REMATCH[1]}" "$work/$number.deb" "SHA256:${BASH_REMATCH[2],,}" ||
    die "entry $((number + 1)) could not be fetched with that checksum"
done

# Metrics Discovery links libdrm, whether or not its package says so.
apt-get -qq update
DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends libdrm2 "$work"/*.deb
rm -rf "$work" /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb

ldconfig
for library in libigdmd.so.1 libigdml.so.1; do
  python3 -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' "$library" || die "these packages give no $library that loads"
done
