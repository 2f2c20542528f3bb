#!/usr/bin/env bash
# A one-node Kubernetes cluster of real components, sealed inside a user namespace.
#
#   up                   start the cluster and the stand-in GPU plugins
#   load-image IMAGE...  copy images from buildah's store to the node
#   down                 stop everything and delete the cluster; the tools stay
# shellcheck source=tests/lab/settings.sh
. "$(dirname "$0")/settings.sh"

HOST_UID=200000 # root on the node is this unprivileged user outside
CGROUP=$(findmnt -nft cgroup2 -o TARGET) || die "no cgroup2 file system is mounted"
CGROUP+=/$CGROUP_NAME

wait_for() { # wait_for WHAT COMMAND...
  local deadline=$((SECONDS + 180))
  until "${@:2}" &>/dev/null; do
    ((SECONDS < deadline)) || die "timed out waiting for $1; logs are in $RUN/log"
    sleep 0.3
  done
}

running() { # the recorded pid counts only while it is in this cluster's cgroup
  [[ -s $RUN/init.pid ]] && grep -qs "^0::/$CGROUP_NAME" "/proc/$(<"$RUN/init.pid")/cgroup"
}

start_node() {
  local as_node=(setpriv --reuid "$HOST_UID" --regid "$HOST_UID" --clear-groups) outer init
  "${as_node[@]}" test -x "$TOOLS/conda/bin/kubelet" || die "run install.sh first; every parent of LAB_DIR needs o+x"
  mkdir -p "$RUN/log" "$CGROUP"
  cp -r "$HERE/node" "$RUN/"
  chown -R "$HOST_UID:$HOST_UID" "$RUN" "$CGROUP"
  (
    echo $BASHPID >"$CGROUP/cgroup.procs"
    cd "$RUN"
    # The first process waits for its id map, then runs exec again to gain capabilities.
    # As on a real host, process 2 is called kthreadd, by which the exporter knows the host's PID namespace.
    # shellcheck disable=SC2016
    exec setsid env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "${as_node[@]}" \
      unshare --user --net --mount --pid --ipc --uts --cgroup --fork --kill-child \
      sh -c '(printf kthreadd >/proc/self/comm; sleep infinity; :) &
        until [ "$(id -u)" = 0 ]; do sleep 0.1; done; exec node/node.sh init'
  ) </dev/null &>"$RUN/log/node.log" &
  outer=$!
  wait_for "the namespaces" pgrep -P "$outer"
  init=$(pgrep -P "$outer")
  echo "$init" >"$RUN/init.pid"
  echo "0 $HOST_UID 65536" >"/proc/$init/gid_map"
  echo "0 $HOST_UID 65536" >"/proc/$init/uid_map"
}

cmd_up() {
  cmd_down
  start_node
  wait_for containerd test -S "$RUN/containerd.sock"
  cmd_load_image localhost/pause:lab
  wait_for "the API server" kubectl get --raw /readyz
  wait_for "the node" kubectl wait node/lab --for=condition=Ready --timeout=0
  wait_for "the DRA devices" kubectl get resourceslice lab-gpu.intel.com
  wait_for "the GPUs" kubectl wait node/lab --timeout=0 --for='jsonpath={.status.allocatable.gpu\.intel\.com/xe}'
  wait_for "the default service account" kubectl get serviceaccount default
  echo "lab: the cluster is up after $SECONDS s"
}

cmd_load_image() {
  running || die "the cluster is not up"
  local image archive=$RUN/image.tar
  for image; do
    buildah push -q --disable-compression "$image" "oci-archive:$archive:$image"
    on-node ctr images import --local - <"$archive" >/dev/null
    rm "$archive"
  done
}

cmd_down() {
  # When pid 1 of a pid namespace dies, the kernel ends every process in it.
  if running; then kill -KILL "$(<"$RUN/init.pid")"; fi
  if [[ -d $CGROUP ]]; then
    wait_for "the node to stop" grep -qx 'populated 0' "$CGROUP/cgroup.events"
    find "$CGROUP" -depth -type d -exec rmdir {} +
  fi
  rm -rf --one-file-system "$RUN"
}

case ${1:-} in
up | load-image | down) "cmd_${1/-/_}" "${@:2}" ;;
*) die "usage: cluster.sh up | load-image IMAGE... | down" ;;
esac
