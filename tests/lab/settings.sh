# shellcheck shell=bash disable=SC2034
# What install.sh and cluster.sh share: the lab's layout, and the checks on it.
set -euo pipefail
umask 022

die() { echo "${0##*/}: $*" >&2; exit 1; }

export LAB_DIR=${LAB_DIR:-/opt/sysman-lab}
[[ $LAB_DIR =~ ^/[A-Za-z0-9_./-]{2,50}$ ]] || die "LAB_DIR must be a short absolute path without spaces"
[[ ! $LAB_DIR =~ ^/(var|run|dev)/ ]] || die "LAB_DIR cannot be under /var, /run or /dev: the node mounts its own over them"
[[ $EUID = 0 ]] || die "run as root"

HERE=$(dirname "$(realpath "$0")")
TOOLS=$LAB_DIR/tools RUN=$LAB_DIR/run BIN=$LAB_DIR/bin
CGROUP_NAME=lab-$(cksum <<<"$LAB_DIR" | cut -d' ' -f1)
PATH=$BIN:$PATH
