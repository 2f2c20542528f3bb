#!/usr/bin/env bash
# Installs the lab's tools under $LAB_DIR. A step that has succeeded is not repeated.
# shellcheck source=tests/lab/settings.sh
. "$(dirname "$0")/settings.sh"

SYSTEM_PACKAGES=(ca-certificates debian-archive-keyring gcc iproute2 jq libc6-dev mount openssl perl procps python3)
KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

once() { # once STEP [VERSION]: run install_STEP unless it has succeeded before, in that version
  [[ -e $TOOLS/$1.done && $(<"$TOOLS/$1.done") = "${2:-}" ]] && return
  local start=$SECONDS
  "install_$1"
  echo "${2:-}" >"$TOOLS/$1.done"
  echo "lab: installed $1 in $((SECONDS - start)) s"
}

mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p ||
    die "found no Debian mirror in the apt configuration"
}

unpack_debs() { # unpack_debs DIR SUITE PACKAGE...: uses its own apt state, installs nothing
  local dir=$TOOLS/apt names=${*:3} url deb
  rm -rf "$dir"
  url=$(mirror)
  mkdir -p "$dir"/{lists/partial,none}
  echo "deb [signed-by=$KEYRING] $url $2 main" >"$dir/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::sourcelist=$dir/sources.list" -o "Dir::Etc::sourceparts=$dir/none"
    -o "Dir::State=$dir" -o Dir::State::status=/dev/null -o "Dir::Cache=$dir" -o APT::Sandbox::User=root)
  "${apt[@]}" update
  if [[ $3 = golang* ]]; then # Go libraries come with the Go libraries they import
    names=$("${apt[@]}" install -s --no-install-recommends "${@:3}" | awk '/^Inst golang/ {print $2}')
  fi
  (cd "$dir" && xargs "${apt[@]}" download <<<"$names")
  for deb in "$dir"/*.deb; do dpkg-deb -x "$deb" "$1"; done
  rm -r "$dir"
}

conda_create() { # conda_create DIR PACKAGE...
  command -v micromamba >/dev/null || die "micromamba is not on PATH; the lab takes Kubernetes from conda-forge with it"
  rm -rf "$1"
  local log # micromamba's --quiet hides its errors too
  log=$(micromamba create -y -r "$TOOLS/mamba" -p "$1" -c conda-forge "${@:2}" 2>&1) || die "micromamba failed: $log"
}

wrapper() { # wrapper NAME SCRIPT: renamed into place, since the old one may be running
  printf '#!/bin/bash\n%s\n' "$2" >"$BIN/.new"
  chmod +x "$BIN/.new"
  mv "$BIN/.new" "$BIN/$1"
}

install_system() {
  local package missing=()
  for package in "${SYSTEM_PACKAGES[@]}"; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) = installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}"
}

install_conda() {
  conda_create "$TOOLS/conda" kubernetes-{server,node,client}=1.34.3 kubernetes-helm=4.2.0 \
    etcd buildah=1.43 runc cni-plugins python=3.11 pip
  "$TOOLS/conda/bin/python" -m pip install -qq grpcio grpcio-tools
}

install_operator_models() { "$TOOLS/conda/bin/python" -m pip install -qq cloudcoil.models.prometheus-operator==0.80.1.0; }

install_dns() { conda_create "$TOOLS/dns" coredns; }

install_debs() {
  unpack_debs "$TOOLS/deb" sid prometheus promtool victoria-metrics containerd
  unpack_debs "$TOOLS/deb" bookworm mmdebstrap netavark
}

install_alertmanager() { unpack_debs "$TOOLS/deb" sid prometheus-alertmanager; }

install_slurm() {
  unpack_debs "$TOOLS/slurm" bookworm slurmd slurmctld slurm-client slurm-wlm-basic-plugins \
    libdbus-1-3 libhwloc15 libjson-c5 liblz4-1 libnuma1 libreadline8
}

install_docker() {
  conda_create "$TOOLS/docker" docker-compose
  unpack_debs "$TOOLS/deb" sid docker.io docker-cli
}

install_alertmanager_templates() { # Debian's build reads them from this folder alone, and does not start without.
  local folder=/usr/share/prometheus/alertmanager
  [[ -e $folder/default.tmpl ]] || install -D -m 644 -t $folder "$TOOLS/deb$folder"/*.tmpl
}

install_commands() {
  ln -sf "$TOOLS"/deb/usr/bin/{prometheus,prometheus-alertmanager,promtool,victoria-metrics} "$BIN/"
  local enter="pid=\$(cat $RUN/init.pid 2>/dev/null)
grep -qs '^0::/$CGROUP_NAME' /proc/\${pid:-0}/cgroup || { echo 'the cluster is not up' >&2; exit 1; }
exec nsenter -t \$pid"
  local client="export KUBECONFIG=$RUN/admin.conf KUBECACHEDIR=$RUN/kubectl-cache"
  wrapper in-net "$enter --net -- \"\$@\""
  wrapper on-node "$enter --all -- $RUN/node/node.sh exec \"\$@\""
  wrapper kubectl "$client; exec $BIN/in-net $TOOLS/conda/bin/kubectl \"\$@\""
  wrapper helm "$client; exec $BIN/in-net $TOOLS/conda/bin/helm \"\$@\""
  mkdir -p "$TOOLS/home/.config/containers"
  cp "$TOOLS/conda/etc/containers/policy.json" "$TOOLS/home/.config/containers/"
  printf '[storage]\ndriver="overlay"\ngraphroot="%s"\nrunroot="%s"\n' "$LAB_DIR"/images{,/run} >"$TOOLS/storage.conf"
  # By default buildah asks for limits above the hard ones, which fails without CAP_SYS_RESOURCE.
  printf '[containers]\ndefault_ulimits=["nofile=4096:4096","nproc=4096:4096"]\n' >"$TOOLS/containers.conf"
  wrapper buildah "export CONTAINERS_CONF=$TOOLS/containers.conf
export HOME=$TOOLS/home BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$TOOLS/storage.conf
export CONTAINERS_REGISTRIES_CONF=/dev/null CONTAINERS_HELPER_BINARY_DIR=$TOOLS/deb/usr/lib/podman
exec unshare --mount $TOOLS/conda/bin/buildah \"\$@\""
}

install_trixie() { # Stands in for debian:trixie-slim, because the lab pulls no image.
  local url work=$TOOLS/image-work
  url=$(mirror)
  rm -rf "$work" && mkdir "$work"
  TMPDIR=$work PATH=$PATH:$TOOLS/deb/usr/bin "$TOOLS/deb/usr/bin/mmdebstrap" --quiet --variant=apt --keyring=$KEYRING \
    --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt=force-unsafe-io trixie "$work/root.tar" "deb $url trixie main"
  cp "${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}" "$work/ca.crt" # pip in a build trusts what pip here trusts
  printf '%s\n' 'FROM scratch' 'ADD root.tar /' 'COPY ca.crt /etc/pip-ca.crt' \
    'ENV PIP_CERT=/etc/pip-ca.crt PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' >"$work/Dockerfile"
  buildah build -q -t localhost/trixie:lab "$work" >/dev/null
  rm -r "$work"
}

install_pause() {
  local work=$TOOLS/image-work
  rm -rf "$work" && mkdir "$work"
  gcc -Os -static -o "$work/pause" "$HERE/pause.c"
  printf 'FROM scratch\nCOPY pause /\nUSER 65535\nENTRYPOINT ["/pause"]\n' >"$work/Dockerfile"
  buildah build -q -t localhost/pause:lab "$work" >/dev/null
  rm -r "$work"
}

install_go_programs() { # Debian ships the OpenTelemetry Collector only as a Go library, which brings grpc-go.
  local go=$TOOLS/go name
  unpack_debs "$go" sid golang-go golang-opentelemetry-collector-dev
  for name in otelcol health-client; do
    HOME=$go GOROOT=$go/usr/lib/go GOPATH=$go/usr/share/gocode GOCACHE=$go/cache GO111MODULE=off CGO_ENABLED=0 \
      "$go/usr/lib/go/bin/go" build -o "$BIN/$name" "$HERE/$name.go"
  done
  rm -rf "$go"
}

mkdir -p "$TOOLS" "$BIN"
install_system
once conda
once operator_models
once dns
once debs
once alertmanager
once slurm
once docker
install_alertmanager_templates
install_commands
once trixie
once pause
once go_programs "$(cat "$HERE"/*.go | cksum)"
