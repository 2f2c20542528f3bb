"""Who may connect to the listener, and how."""

import socket
from typing import TYPE_CHECKING, Any, NamedTuple

from exporter.outputs.web.basicauth import Users
from exporter.token_bucket import TokenBucket

if TYPE_CHECKING:
    import ssl

_KINDS_OF_NAME = ("DNS", "email", "IP Address", "URI")


class WebConfig(NamedTuple):
    """A web configuration that is ready for use."""

    tls: "ssl.SSLContext | None" = None
    needs_certificate: bool = False
    allowed_names: frozenset[str] = frozenset()
    users: Users = Users({})
    headers: dict[str, str] = {}  # noqa: RUF012 - a named tuple's default
    certificate: str = ""  # ours, in PEM
    rate_limit: TokenBucket | None = None
    token: str | None = None  # empty while its file can't be read, and then no token is right
    is_closed: bool = False  # the file has changed into one that can't be used, so only the probes are answered

    @property
    def guards(self) -> tuple[object, ...]:
        return self.tls, self.needs_certificate, self.allowed_names, self.users

    def is_token(self, authorization: str) -> bool:
        scheme, _, given = authorization.partition(" ")
        if not self.token or scheme.lower() != "bearer":
            return False
        import hmac  # which loads OpenSSL

        return hmac.compare_digest(given.encode(), self.token.encode())

    def admits(self, certificate: Any) -> bool:
        """The handshake has verified it. Its absence is refused here and not there, so that probes get through."""
        if not certificate:
            return not (self.needs_certificate or self.allowed_names)
        return not self.allowed_names or not self.allowed_names.isdisjoint(names_in(certificate))


def names_in(certificate: Any) -> list[str]:
    """Its alternative names, with an IPv6 address in the short form."""
    return [
        socket.inet_ntop(socket.AF_INET6, socket.inet_pton(socket.AF_INET6, name))
        if kind == "IP Address" and ":" in name
        else name
        for kind, name in certificate.get("subjectAltName", ())
        if kind in _KINDS_OF_NAME and name
    ]


class Terms(NamedTuple):
    """A web configuration as plain data, which can be sent to a listener that may read no file."""

    tls: tuple[Any, ...] | None = None  # the fields of a `TlsTerms`
    users: dict[str, object] = {}  # noqa: RUF012
    headers: dict[str, str] = {}  # noqa: RUF012
    rate: tuple[float, int] | None = None
    token: str | None = None
    is_closed: bool = False

    def config(self) -> WebConfig:
        """Raises ValueError."""
        config = WebConfig(
            users=Users(self.users),
            headers=self.headers,
            rate_limit=self.rate and TokenBucket(*self.rate),
            token=self.token,
            is_closed=self.is_closed,
        )
        if not self.tls:
            return config
        from exporter.outputs.web.tls import TlsTerms

        tls = TlsTerms(*self.tls)
        return config._replace(
            tls=tls.context(),
            needs_certificate=tls.needs_certificate,
            allowed_names=tls.allowed_names,
            certificate=tls.public_part,
        )
