"""
Whose process it is, from /proc/PID/cgroup.

An owner is a short text: one of the prefixes below, and then an id or a name. An empty one is nobody in particular.
"""

import re

from exporter.model import Workload

CONTAINER = "container:"  # it may be a pod's, and only Kubernetes knows its name. See `container_ids`
JOB = "job:"
HOST_CONTAINER = "host-container:"  # then ID/NAME, of which either may be empty
UNIT = "unit:"
VM = "vm:"

_SHORT_ID = 12  # digits, as `docker ps` shows them
_NAME = r"[\w.:@\\-]{1,255}"
# A whole path element, or the end of one as in cri-containerd-ID.scope. conmon only watches a container.
_ID = re.compile(r"(?<!conmon-)(?<=[/:-])([0-9a-f]{64})(?:\.scope)?(?=/|$)")
# Docker's, Podman's and nerdctl's own containers. Kubernetes may use Docker too, but then a pod's folder is above.
_OF_THE_HOST = re.compile(r"/(docker[/-]|libpod-(payload-)?|nerdctl-)$")
_POD = re.compile(r"kubepods|pod[0-9a-f]{8}")
_LXC = re.compile(rf"/(?:lxc\.payload[./]|lxc/)({_NAME})(?=/|$)", re.ASCII)  # the second is Proxmox's
# Since 26.05 Slurm names a job's folder by an opaque id, unless CgroupJobIdPaths is on.
_JOB = re.compile(r"/job_([0-9]{1,20})(?=/|$)|/(s[0-9A-Z]{13})(?=/step_)")
_USERS_OWN = re.compile(r"/user@[0-9]+\.service(?=/|$)")  # below it a user can make folders of any name
_VM = re.compile(rf"/(?:machine-qemu\\x2d[0-9]+\\x2d|qemu\.slice/)({_NAME})\.scope(?=/|$)", re.ASCII)
_SERVICE = re.compile(rf"/(?!user@[0-9])({_NAME}\.service)(?=/|$)", re.ASCII)


def _job(path: str) -> re.Match[str] | None:
    """The outermost, since a job may be able to make folders in its own, and could so pass for another."""
    return _JOB.search(_USERS_OWN.split(path)[0]) if "slurm" in path or "/step_" in path else None


def _job_or_container(path: str) -> str:
    """The innermost container counts, so nested clusters work. What a job starts is the job's, unless it is a pod."""
    if (job := _job(path)) and not _POD.search(path, job.end()):
        return JOB + (job[1] or job[2])
    found = [(match.start(), f"{HOST_CONTAINER}/{match[1]}") for match in _LXC.finditer(path)]
    for match in _ID.finditer(path):
        is_the_hosts = _OF_THE_HOST.search(above := path[: match.start()]) and not _POD.search(above)
        found.append((match.start(), f"{HOST_CONTAINER}{match[1]}/" if is_the_hosts else CONTAINER + match[1]))
    owners = [owner for _, owner in sorted(found, reverse=True)]
    if owners and owners[0].startswith(CONTAINER):
        return CONTAINER + "/".join(each.removeprefix(CONTAINER) for each in owners if each.startswith(CONTAINER))
    return owners[0] if owners else ""


def container_ids(owner: str) -> list[str]:
    """The innermost first. A container that a pod starts itself, as with Docker in Docker, counts as that pod."""
    return owner.removeprefix(CONTAINER).split("/")


def _vm_or_service(path: str) -> str:
    if machine := _VM.search(path):
        return VM + machine[1].replace("\\x2d", "-")
    services = _SERVICE.findall(path)
    return UNIT + services[-1] if services else ""


def owner(text: str) -> str:
    """No ancestor is required of a folder, because a private cgroup namespace hides them."""
    paths = [line.split(":", 2)[-1] for line in reversed(text.split("\n"))]
    # With cgroup v1, systemd's line has a job or a container in the service that started it.
    return next(filter(None, (find(path) for find in (_job_or_container, _vm_or_service) for path in paths)), "")


def workload(owner: str) -> Workload | None:
    """None for a container that may be a pod's."""
    if owner.startswith(HOST_CONTAINER):
        container_id, _, name = owner.removeprefix(HOST_CONTAINER).partition("/")
        return Workload(container_id=container_id[:_SHORT_ID], container_name=name)
    if owner.startswith(JOB):
        return Workload(job=owner.removeprefix(JOB))
    if owner.startswith(UNIT):
        return Workload(unit=owner.removeprefix(UNIT))
    if owner.startswith(VM):
        return Workload(vm=owner.removeprefix(VM))
    return None if owner else Workload()
