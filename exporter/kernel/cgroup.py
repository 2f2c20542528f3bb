"""Whose process it is, from /proc/PID/cgroup."""

import re

CONTAINER = "container:"
JOB = "job:"

# A whole path element, or the end of one as in cri-containerd-ID.scope. CRI-O's conmon is not the container.
_CONTAINER = re.compile(r"(?<!conmon-)(?<=[/:-])([0-9a-f]{64})(?:\.scope)?(?=/|$)")
# Docker's, Podman's and nerdctl's own containers. Kubernetes may use Docker too, but then a pod's folder is above.
_FOREIGN = re.compile(r"/(docker[/-]|libpod-|nerdctl-)$")
_POD = re.compile(r"kubepods|pod[0-9a-f]{8}")
# Since 26.05 Slurm names a job's folder by an opaque id, unless CgroupJobIdPaths is on.
_JOB = re.compile(r"/job_([0-9]{1,20})(?=/|$)|/(s[0-9A-Z]{13})(?=/step_)")


def owner(text: str) -> str:
    """
    `container:ID`, `job:ID`, or nothing. A container that can be no pod's does not count.

    The innermost match counts, so nested clusters work. No ancestor is required, because a private cgroup namespace
    hides them.
    """
    for line in reversed(text.split("\n")):
        path = line.split(":", 2)[-1]
        found = [(match.start(), CONTAINER + match[1]) for match in _CONTAINER.finditer(path)]
        found = [each for each in found if not _FOREIGN.search(above := path[: each[0]]) or _POD.search(above)]
        if "slurm" in path or "/step_" in path:
            found += [(match.start(), JOB + (match[1] or match[2])) for match in _JOB.finditer(path)]
        if found:
            return max(found)[1]
    return ""
