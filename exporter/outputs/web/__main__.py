"""
Runs the listener in a process of its own, which gives up all that it can before it takes a connection.

It can then open no file, so everything that it will ever need is imported first.
"""

import html  # noqa: F401 - for http.server's errors
import logging
import marshal
import os
import socket
import sys
import threading

from exporter import logs
from exporter.kernel import confinement, heap
from exporter.outputs.web.listener import Listener
from exporter.outputs.web.relay import Relay, Start

log = logging.getLogger("exporter.listener")


def _load_guards() -> None:
    """A later change of the web configuration may turn on any of them."""
    import hashlib
    import ssl

    import bcrypt  # noqa: F401

    import exporter.outputs.web.tls  # noqa: F401

    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # OpenSSL reads its own configuration at first use
    hashlib.sha256()


def _end_with_the_exporter() -> None:
    os.read(0, 1)
    os._exit(0)


def main() -> None:
    start = Start(*marshal.load(sys.stdin.buffer))
    heap.share_between_threads()
    logs.configure(start.log_level, start.log_format)
    if start.has_web_config:
        _load_guards()
    if start.has_token:
        import hmac  # noqa: F401
    relay = Relay(start)
    listener = Listener(socket.socket(fileno=start.socket), relay, relay.answer)
    relay.current()
    lacking = confinement.confine(start.user, start.group, reads_memory_files=start.has_web_config)
    threading.Thread(target=_end_with_the_exporter, daemon=True).start()
    with logs.in_background():
        level = logging.INFO if os.geteuid() else logging.WARNING
        rest = "".join(f"; {each}" for each in lacking)
        log.log(level, "the listener runs as user %d with no capability%s", os.geteuid(), rest)
        listener.serve_forever(None)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
