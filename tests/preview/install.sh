#!/usr/bin/env bash
# Installs what the preview needs: Debian's Chromium and font, and Node.js with its packages under $LAB_DIR/preview.
# shellcheck source=tests/lab/settings.sh
. "$(dirname "$0")/../lab/settings.sh"

PREVIEW=$LAB_DIR/preview

if [[ $(dpkg-query -Wf '${db:Status-Status} ' chromium fonts-inter 2>/dev/null) != 'installed installed ' ]]; then
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium fonts-inter
fi

cmp -s "$HERE/package-lock.json" "$PREVIEW/installed.json" && exit
command -v micromamba >/dev/null || die "micromamba is not on PATH; the preview takes Node.js from conda-forge with it"
rm -rf "$PREVIEW" && mkdir -p "$PREVIEW"
log=$(micromamba create -y -r "$PREVIEW/cache/mamba" -p "$PREVIEW/node" -c conda-forge nodejs=20 2>&1) ||
  die "micromamba failed: $log"
cp "$HERE"/package{,-lock}.json "$PREVIEW"
cd "$PREVIEW"
PATH=$PREVIEW/node/bin:$PATH npm ci --cache cache/npm --legacy-peer-deps --ignore-scripts --no-audit --no-fund \
  --no-update-notifier --loglevel=error
rm -r cache
cp package-lock.json installed.json
echo "preview: installed in $SECONDS s"
