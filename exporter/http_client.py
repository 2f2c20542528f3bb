"""
What the clients of the API server and of OTLP share: whom they trust, how long they wait, and how they name a failure.

Libraries are imported where they are used, since an exporter without these clients has no other need of them.
"""

import re
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl

LONGEST_PAUSE = 3600.0  # seconds, so that one wrong answer can't silence a node for good
_LONGEST_REASON = 500


def tls_context() -> "ssl.SSLContext":
    """
    A context that verifies a server's chain and name, and has no authorities yet.

    Like Go's clients, it takes any certificate that it is given for an authority, even one that is no root. It leaves
    out the strict checks that Python 3.13 adds, which refuse an authority without `keyUsage`, such as MicroK8s's.
    """
    import ssl

    from urllib3.util import create_urllib3_context

    return create_urllib3_context(verify_flags=ssl.VERIFY_X509_PARTIAL_CHAIN)


def retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date. None if it has neither."""
    from email.utils import mktime_tz, parsedate_tz

    text = (header or "").strip()
    try:
        if re.fullmatch("[0-9]+", text):
            return min(float(text), LONGEST_PAUSE)
        if date := parsedate_tz(text):
            return min(max(mktime_tz(date) - time.time(), 0.0), LONGEST_PAUSE)
    except (ValueError, OverflowError):
        pass
    return None


def one_line(reason: str) -> str:
    """A server's text, short enough for the log. It is cut between words, since half a secret would not be hidden."""
    line = " ".join(reason.split())
    return line if len(line) <= _LONGEST_REASON else f"{line[:_LONGEST_REASON].rpartition(' ')[0]} ..."


def cause(error: BaseException) -> str:
    """
    Why a request got no answer, in the words of the system or of TLS.

    Of any other error only the kind is kept: its text may hold a secret, or change each time.
    """
    import ssl

    chain = [error]
    while (inner := chain[-1].__cause__ or chain[-1].__context__) and inner not in chain:
        chain.append(inner)
    for each in chain:
        if isinstance(each, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {each.verify_message}"
        if isinstance(each, ssl.SSLError):
            return f"TLS failed: {(each.reason or 'a certificate or key is unusable').lower().replace('_', ' ')}"
        if isinstance(each, OSError) and each.strerror:
            return ": ".join(filter(None, (each.filename, str(each.strerror))))
        if isinstance(each, TimeoutError):
            return "it timed out"
        if isinstance(each, ConnectionError) or type(each).__name__ == "ProtocolError":
            return "it broke off the connection"
    return type(error).__name__
