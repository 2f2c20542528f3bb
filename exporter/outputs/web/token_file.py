"""The file with the bearer token, which the listener demands and the commands send."""

import re

from exporter.config.values import UsageError

_LONGEST = 8192  # half of what a request's headers may have


def read_token(path: str, setting: str = "web.token-file") -> str:
    """Raises UsageError, which never quotes the file."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            token = file.read(2 * _LONGEST).strip()
    except OSError as error:
        raise UsageError(f"{setting}: {path}: {error.strerror}") from None
    if not token:
        raise UsageError(f"{setting}: {path} is empty")
    if len(token) > _LONGEST or not re.fullmatch("[!-~]+", token):
        raise UsageError(f"{setting}: {path}: expected one word of up to {_LONGEST} ASCII characters, in UTF-8")
    return token
