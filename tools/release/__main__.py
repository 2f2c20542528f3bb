"""The steps of a release. The version's tags are written last, so an earlier failure leaves nothing to install."""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

import yaml

from tools.release.plan import CHART_FOLDER, NAME, Plan, make_plan
from tools.release.programs import ROOT, ReleaseError, ask, run
from tools.release.signing import PUBLIC_KEY_FILE

DIST = ROOT / "dist"


def export_commit(plan: Plan, work: Path) -> Path:
    """A copy of the commit, which no ignored file of the checkout can get into."""
    source = work / "source"
    source.mkdir()
    ask("git", "archive", f"--output={work}/source.tar", plan.commit)
    ask("tar", "-xpf", work / "source.tar", "-C", source)
    return source


def build_image(plan: Plan, source: Path, archive: Path) -> None:
    """Build from a fresh base and with no cache, so that the image has Debian's latest security fixes."""
    name = f"localhost/{NAME}:release-{os.getpid()}"
    labels = [
        f"--label=org.opencontainers.image.version={plan.version}",
        f"--label=org.opencontainers.image.revision={plan.commit}",
    ]
    run(plan.builder, "build", "--pull", "--no-cache", *labels, *plan.build_flags, f"--tag={name}", source)
    try:
        if plan.builder == "docker":
            run("docker", "save", f"--output={archive}", name)
        else:
            run("buildah", "push", "--quiet", name, f"docker-archive:{archive}:{name}")
    finally:
        run(plan.builder, "rmi", name)


def push_signed_image(plan: Plan, archive: Path) -> str:
    """Push the image without a tag, sign it and its bill of materials, and return its digest."""
    digest = ask("crane", "digest", f"--tarball={archive}")
    image = f"{plan.image_repository}@{digest}"
    run("crane", "push", archive, image)
    bill = DIST / f"{NAME}-{plan.version}.spdx.json"
    settings = Path(__file__).with_name("syft.yaml")
    run("syft", "scan", f"registry:{image}", f"--config={settings}", f"--output=spdx-json={bill}")
    run("cosign", "sign", *plan.signer.sign_flags, image)
    run("cosign", "attest", *plan.signer.sign_flags, "--type=spdxjson", f"--predicate={bill}", image)
    return digest


def with_image_value(values: str, key: str, value: str) -> str:
    """The text of values.yaml with another `image.KEY`. All else stays, comments included."""
    node = yaml.compose(values)
    assert node
    for wanted in ("image", key):
        [node] = [child for name, child in node.value if name.value == wanted]
    return values[: node.start_mark.index] + json.dumps(value) + values[node.end_mark.index :]


def package_chart(plan: Plan, source: Path, image_digest: str) -> Path:
    file = source / CHART_FOLDER / "values.yaml"
    values = with_image_value(file.read_text(), "repository", plan.image_repository)
    # In `image.digest`, the digest would outlast a user's own `image.tag`, and the runtime would ignore that tag.
    file.write_text(with_image_value(values, "tag", f"{plan.version}@{image_digest}"))
    run("helm", "package", file.parent, f"--destination={DIST}")
    return DIST / f"{NAME}-{plan.version}.tgz"


def publish(plan: Plan, package: Path, image_digest: str) -> str:
    """Push and sign the chart, and tag the image. Return the chart's digest."""
    chart_tag = f"{plan.chart_repository}:{plan.version}"
    sign = ["cosign", "sign", *plan.signer.sign_flags]
    tag_image = ["crane", "tag", f"{plan.image_repository}@{image_digest}", plan.version]
    run("helm", "push", package, f"oci://{plan.registry}/charts", *plan.helm_flags)
    try:
        digest = ask("crane", "digest", chart_tag)
        run(*sign, f"{plan.chart_repository}@{digest}")
        run(*tag_image)
    except (ReleaseError, KeyboardInterrupt) as error:
        raise ReleaseError(
            f"{str(error) or 'interrupted'}. The chart is pushed, but may be unsigned. "
            f"Delete {chart_tag} and release again, or finish with:\n"
            f"  {shlex.join(sign)} {plan.chart_repository}@$(crane digest {chart_tag})\n"
            f"  {shlex.join(tag_image)}"
        ) from None
    return digest


def summary(plan: Plan, image_digest: str, chart_digest: str) -> str:
    image, chart = f"{plan.image_repository}@{image_digest}", f"{plan.chart_repository}@{chart_digest}"
    install = ["helm", "install", NAME, f"oci://{chart}", "-n", NAME, "--create-namespace", *plan.helm_flags]
    flags = shlex.join(plan.signer.verify_flags)
    return f"""\
Released {NAME} {plan.version}, from commit {plan.commit}.

    Image: {plan.image_repository}:{plan.version}@{image_digest}
    Chart: {plan.chart_repository}:{plan.version}@{chart_digest}

Verify:

    cosign verify {flags} {chart}
    cosign verify {flags} {image}
    cosign verify-attestation {flags} --type=spdxjson {image} >/dev/null

Install:

    {shlex.join(install)}
"""


def release(plan: Plan) -> None:
    with tempfile.TemporaryDirectory(prefix="release-") as folder:
        work = Path(folder)
        source = export_commit(plan, work)
        run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={DIST}", cwd=source)
        if plan.signer.public_key:
            (ROOT / PUBLIC_KEY_FILE).write_text(plan.signer.public_key)
        build_image(plan, source, work / "image.tar")
        image_digest = push_signed_image(plan, work / "image.tar")
        chart_digest = publish(plan, package_chart(plan, source, image_digest), image_digest)
    text = summary(plan, image_digest, chart_digest)
    (DIST / "release.md").write_text(text)
    print(f"\n{text}", end="")


if __name__ == "__main__":
    try:
        release(make_plan())
    except ReleaseError as error:
        sys.exit(f"release: {error}")
