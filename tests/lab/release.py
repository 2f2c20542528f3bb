"""`make release` from a copy of the checkout, to a registry in a network that has no way out."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.lab.cluster import BASE_IMAGE, command
from tests.lab.servers import LAB_DIR, tool
from tests.support.checkout import committed_copy
from tests.support.exporter import eventually

TOOLS = LAB_DIR / "tools/release/bin"
HOST = "localhost:5000"
REGISTRY = f"{HOST}/team"
IMAGE, CHART = f"{REGISTRY}/sysman-exporter", f"{REGISTRY}/charts/sysman-exporter"
OWN_NETWORK = "unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
# The lab has no base image to pull. Without a snapshot time, the build asks only the machine's own mirror.
BUILD_FLAGS = f"--pull=never --build-arg=BASE={BASE_IMAGE} --build-arg=SNAPSHOT="


class Releaser:
    """A maintainer's checkout, key and shell. All programs but the image's builder run in the registry's network."""

    def __init__(self, folder, network):
        self.checkout, self.bin = committed_copy(folder / "checkout"), folder / "bin"
        self.bin.mkdir()
        for name in ("cosign", "crane", "helm", "syft"):
            self.write_program(name, f'exec nsenter --net={network} {TOOLS / name} "$@"')
        (self.bin / "buildah").symlink_to(tool("buildah"))
        self.environment = {name: os.environ[name] for name in os.environ if name.lower().endswith("_proxy")} | {
            "PATH": f"{self.bin}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "KUBECONFIG": str(LAB_DIR / "run/admin.conf"),
            "COSIGN_PASSWORD": "the key's password",
        }
        self.shell("cosign generate-key-pair")

    def write_program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def run(self, *words):
        options = {"cwd": self.checkout, "env": self.environment, "timeout": 900}
        return subprocess.run(words, input="", capture_output=True, text=True, **options)

    def shell(self, script):
        done = self.run("bash", "-eo", "pipefail", "-c", script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def release(self, **variables):
        """`make release`, with the tests' own Python environment."""
        usual = {"REGISTRY": REGISTRY, "SIGN_WITH": "cosign.key", "BUILDER": "buildah", "BUILD_FLAGS": BUILD_FLAGS}
        variables = usual | variables | {"BIN": Path(sys.executable).parent}
        return self.run("make", "--old-file=.venv/ready", "release", *(f"{n}={v}" for n, v in variables.items()))

    def tags(self):
        """Each `REPOSITORY:TAG` of the registry, but for the tags under which cosign keeps signatures."""
        names = self.shell(f"crane catalog {HOST}").split()
        tags = [f"{HOST}/{name}:{tag}" for name in names for tag in self.shell(f"crane ls {HOST}/{name}").split()]
        return {tag for tag in tags if ":sha256-" not in tag}


def commands_in(text):
    """The indented commands of a message."""
    return re.findall(r"(?m)^ +((?:cosign|crane|helm) .*)", text)


@contextlib.contextmanager
def releasing(folder, enter_network=OWN_NETWORK):
    """Starts an empty registry, and gives a `Releaser` beside it."""
    serve = [*enter_network, TOOLS / "crane", "registry", "serve", "--address=127.0.0.1:5000"]
    log = folder / "registry.log"
    with log.open("w") as output, subprocess.Popen(serve, stderr=output) as registry:
        try:
            eventually(lambda: "serving on port" in log.read_text())
            network = f"/proc/{registry.pid}/ns/net"
            assert not command("nsenter", f"--net={network}", "ip", "route", "show", "default")
            yield Releaser(folder, network)
        finally:
            registry.kill()
