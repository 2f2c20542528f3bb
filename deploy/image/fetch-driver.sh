#!/bin/bash
# Unpacks the packages of a lock file: fetch-driver.sh LOCK DIR
#
# A mirror drops a version once it is superseded, so each package comes from the first of these that has it:
# $DRIVER_ARCHIVE (a copy of your own) or else apt's mirror, then Debian's snapshot archive at the time $SNAPSHOT.
# The checksum decides, so no package index or signing key has to be valid still.
set -euo pipefail
lock=$1 target=$2

# shellcheck disable=SC2016
archives=("${DRIVER_ARCHIVE:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | sed -n 1p)}")
if [[ ${SNAPSHOT:-} ]]; then
  eval "$(apt-config shell snapshots Acquire::Snapshots::URI::Origin::Debian)"
  : "${snapshots:?this apt knows no snapshot archive: use Debian 13 or later as the base}"
  archives+=("${snapshots/@SNAPSHOTID@/$SNAPSHOT}")
fi

download() { # download SHA256 PATH FILE
  local archive
  for archive in "${archives[@]}"; do
    rm -f "$3"
    /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User=root -o Acquire::Retries=3 \
      download-file "${archive%/}/$2" "$3" "SHA256:$1" && return
  done
  echo "fetch-driver.sh: no $2 with the locked checksum in: ${archives[*]}" >&2
  return 1
}

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
while read -r checksum path; do
  [[ $checksum && $checksum != \#* ]] || continue
  download "$checksum" "$path" "$work/package.deb" </dev/null
  dpkg-deb -x "$work/package.deb" "$target"
  # Scanners look there for packages that were unpacked and not installed.
  mkdir -p "$target/status.d"
  dpkg-deb -f "$work/package.deb" >"$target/status.d/$(dpkg-deb -f "$work/package.deb" Package)"
done <"$lock"
