#!/usr/bin/env bash
# Installs the programs that `make release` runs, and the linters of GitHub's workflows, in $LAB_DIR/tools/release.
# shellcheck source=tests/lab/settings.sh
. "$(dirname "$0")/settings.sh"

WANTED=$HERE/../../tools/release/environment.yaml TARGET=$TOOLS/release

cmp -s "$WANTED" "$TARGET/installed.yaml" && exit
command -v micromamba >/dev/null || die "micromamba is not on PATH; the release's tools come from conda-forge with it"
rm -rf "$TARGET"
log=$(micromamba create -y -r "$TOOLS/mamba" -p "$TARGET" -f "$WANTED" actionlint=1.7.12 shellcheck=0.11.0 2>&1) ||
  die "micromamba failed: $log"
cp "$WANTED" "$TARGET/installed.yaml"
echo "lab: installed the release's tools in $SECONDS s"
