"""
Who may read what.

The web file's guards hold for everybody. Beyond those, a client is trusted if it has shown a credential or is local.
Only a trusted one gets the tenants' history, and with a token set only a trusted one gets anything.
"""

import math
import time
from typing import Any, NamedTuple

from exporter.outputs.web.basicauth import BusyError
from exporter.outputs.web.guards import WebConfig
from exporter.outputs.web.messages import HOW_TO_BE_TRUSTED, LISTS, Response, plain

# Not all of 127.0.0.0/8: Istio's sidecar passes other pods' connections on from 127.0.0.6. Nor the pod's own address,
# from which Linkerd's does.
_LOOPBACK = ("127.0.0.1", "::ffff:127.0.0.1", "::1")
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via")


class Client(NamedTuple):
    """What is known of whoever has sent a request."""

    address: str
    is_behind_proxy: bool  # it has sent one of `PROXY_HEADERS`
    certificate: Any  # which the handshake has verified; None if it has shown none
    authorization: str


def is_trusted(config: WebConfig, client: Client) -> bool:
    """For a client whom the web file's guards have let through."""
    is_local = client.address in _LOOPBACK and not client.is_behind_proxy
    return is_local or bool(config.users) or bool(client.certificate) or config.is_token(client.authorization)


def refusal(config: WebConfig, client: Client, path: str) -> Response | None:
    """None if the client may have that path. The token stands in for a password, and never for a certificate."""
    if config.is_closed:
        return plain(500, "the web configuration can't be used; see the exporter's log")
    if not config.admits(client.certificate):
        return plain(403, "a client certificate that is allowed is required")
    if (limit := config.rate_limit) and not limit.take(time.monotonic()):
        return plain(429, "too many requests", **{"Retry-After": str(math.ceil(limit.interval))})
    try:
        if not (config.is_token(client.authorization) or config.users.accept(client.authorization)):
            return plain(401, "unauthorized", **{"WWW-Authenticate": 'Basic realm="sysman-exporter"'})
    except BusyError:
        return plain(429, "too many passwords are being checked", **{"Retry-After": "1"})
    if is_trusted(config, client):
        return None
    if path in LISTS:
        return plain(403, HOW_TO_BE_TRUSTED)
    if config.token is not None:
        return plain(401, "the token of --web.token-file is required", **{"WWW-Authenticate": "Bearer"})
    return None
