"""The two ways to sign a release, as cosign's flags. Only keyless signing calls a public service."""

import getpass
import os
import sys
from dataclasses import dataclass

from tools.release.programs import ROOT, ReleaseError, ask

PUBLIC_KEY_FILE = "dist/cosign.pub"


@dataclass(frozen=True)
class Signer:
    sign_flags: list[str]
    verify_flags: list[str]
    public_key: str | None = None


def choose_signer(sign_with: str) -> Signer:
    """The signer that SIGN_WITH names, once it is known to be usable."""
    if not sign_with:
        raise ReleaseError(
            "SIGN_WITH is not set, and every release is signed. "
            "Make a key with `cosign generate-key-pair`, and add SIGN_WITH=cosign.key"
        )
    return _as_the_workflow() if sign_with == "keyless" else _with_key(sign_with)


def _with_key(key: str) -> Signer:
    is_file = "://" not in key  # else it is the address of a key in a key service
    if is_file:
        key = os.path.expanduser(key)
        if not (ROOT / key).is_file():
            raise ReleaseError(f"SIGN_WITH names the key {key}, which is not a file")
        if "COSIGN_PASSWORD" not in os.environ:
            if not sys.stdin.isatty():
                raise ReleaseError("set COSIGN_PASSWORD to the key's password, or to nothing if it has none")
            os.environ["COSIGN_PASSWORD"] = getpass.getpass(f"Password of {key}: ")  # or cosign asks at each step
    # Without these flags, cosign fetches Sigstore's settings and writes each signature to its public log.
    return Signer(
        sign_flags=[f"--key={key}", "--use-signing-config=false", "--tlog-upload=false", "--new-bundle-format=false"],
        verify_flags=[f"--key={PUBLIC_KEY_FILE}", "--insecure-ignore-tlog", "--new-bundle-format=false"],
        public_key=ask("cosign", "public-key", f"--key={key}") + "\n",
    )


def _as_the_workflow() -> Signer:
    workflow = os.environ.get("GITHUB_WORKFLOW_REF")
    if not (workflow and os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL")):
        raise ReleaseError("SIGN_WITH=keyless works only in a GitHub workflow that has `id-token: write`")
    return Signer(
        sign_flags=["--yes", "--oidc-provider=github-actions"],
        verify_flags=[
            f"--certificate-identity=https://github.com/{workflow}",
            "--certificate-oidc-issuer=https://token.actions.githubusercontent.com",
        ],
    )
