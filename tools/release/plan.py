"""What a release will be, from its variables and the checkout. Every check is here, and runs before any push."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass

import yaml

from exporter import __version__
from tools.release.programs import ROOT, ReleaseError, ask
from tools.release.signing import Signer, choose_signer

NAME = "sysman-exporter"
CHART_FOLDER = f"charts/{NAME}"
BUILDERS = ("docker", "buildah")

# The host needs a dot or a port: the tools take any other first word for a user of Docker Hub.
_HOST = r"[a-z0-9-]+((\.[a-z0-9-]+)+(:[0-9]+)?|:[0-9]+)"
_PATH_PART = r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"  # as in the OCI distribution specification
_NOT_FOUND = re.compile(r"MANIFEST_UNKNOWN|NAME_UNKNOWN|NOT_FOUND|404 Not Found")


@dataclass(frozen=True)
class Plan:
    registry: str
    version: str
    commit: str
    builder: str
    build_flags: list[str]
    signer: Signer

    @property
    def image_repository(self) -> str:
        return f"{self.registry}/{NAME}"

    @property
    def chart_repository(self) -> str:
        return f"{self.registry}/charts/{NAME}"

    @property
    def helm_flags(self) -> list[str]:
        """crane, syft and cosign fall back to plain HTTP on loopback. Helm has to be told."""
        return ["--plain-http"] if re.match(r"(localhost|127\.0\.0\.1)[:/]", f"{self.registry}/") else []


def make_plan() -> Plan:
    registry = _registry()
    _check_programs()
    plan = Plan(
        registry=registry,
        builder=_builder(),
        build_flags=_build_flags(),
        signer=choose_signer(os.environ.get("SIGN_WITH", "")),
        version=_version(),
        commit=_commit(),
    )
    for repository in (plan.chart_repository, plan.image_repository):
        _check_unused(f"{repository}:{plan.version}")
    return plan


def _registry() -> str:
    registry = os.environ.get("REGISTRY", "")
    example = "such as REGISTRY=registry.example.com/team"
    if not registry:
        raise ReleaseError(f"REGISTRY is not set. Say where to push, {example}")
    if not re.fullmatch(f"{_HOST}(/{_PATH_PART})*", registry):
        raise ReleaseError(
            f"REGISTRY is {registry!r}. It must be a host with a dot or a port, "
            f"and then any path, all in lower case, {example}"
        )
    return registry


def _check_programs() -> None:
    if missing := [name for name in ("cosign", "crane", "git", "helm", "syft") if not shutil.which(name)]:
        raise ReleaseError(f"not on the PATH: {', '.join(missing)}. docs/releasing.md says how to install the tools")


def _builder() -> str:
    chosen = os.environ.get("BUILDER")
    if chosen and chosen not in BUILDERS:
        raise ReleaseError(f"BUILDER is {chosen!r}. It must be {' or '.join(BUILDERS)}")
    candidates = [chosen] if chosen else BUILDERS
    for name in candidates:
        if shutil.which(name):
            return name
    raise ReleaseError(f"not on the PATH: {' or '.join(candidates)}, to build the image")


def _build_flags() -> list[str]:
    try:
        return shlex.split(os.environ.get("BUILD_FLAGS", ""))
    except ValueError as error:
        raise ReleaseError(f"BUILD_FLAGS can't be split into words: {error}") from None


def _version() -> str:
    chart = yaml.safe_load((ROOT / CHART_FOLDER / "Chart.yaml").read_text())
    versions = {"exporter/__init__.py": __version__}
    versions |= {f"Chart.yaml's {key}": str(chart.get(key)) for key in ("version", "appVersion")}
    if os.environ.get("GITHUB_REF_TYPE") == "tag":
        versions["the git tag"] = os.environ["GITHUB_REF_NAME"].removeprefix("v")
    if len(set(versions.values())) > 1:
        found = ", ".join(f"{place} has {version}" for place, version in versions.items())
        raise ReleaseError(f"the versions disagree: {found}")
    return __version__


def _commit() -> str:
    if changes := ask("git", "status", "--porcelain", "--untracked-files=normal"):
        raise ReleaseError(f"a release is made from a commit, and these changes are not committed:\n{changes}")
    return ask("git", "rev-parse", "HEAD")


def _check_unused(reference: str) -> None:
    try:
        ask("crane", "manifest", reference)
    except ReleaseError as error:
        if not _NOT_FOUND.search(str(error)):
            raise ReleaseError(f"the registry can't be reached, or you are not logged in: {error}") from None
    else:
        raise ReleaseError(f"{reference} exists already, and a release is never replaced. Raise the version")
