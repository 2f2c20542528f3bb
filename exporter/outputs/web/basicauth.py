"""Basic authentication against bcrypt hashes."""

import base64
import contextlib
import re
import threading
from collections.abc import Iterator

from exporter.config.values import quoted

_HASH = re.compile(r"\$2[abxy]\$(0[4-9]|[12][0-9]|3[01])\$[./A-Za-z0-9]{53}")
_SLOW_COST = 17
_MOST_REMEMBERED = 100
_MOST_WAITING = 8
_QUEUE_SECONDS = 3.0


def _cost(hashed: bytes) -> int:
    return int(hashed[4:6])


class BusyError(Exception):
    """Too many passwords are waiting to be checked."""


class Users:
    """The users who may scrape, with their password hashes."""

    def __init__(self, hashes: dict[str, object]) -> None:
        """With no users everybody is accepted. Raises ValueError."""
        for user, hashed in hashes.items():
            if not isinstance(hashed, str) or not _HASH.fullmatch(hashed):
                name = re.split(r"[:=\s]", user)[0]  # in `name:password`, without a space, it is all one key
                raise ValueError(f"the password of {quoted(name)} is not a bcrypt hash")
        self._hashes = {user.encode(): str(hashed).encode() for user, hashed in hashes.items()}
        self._verdicts: dict[bytes, bool] = {}  # bcrypt is slow on purpose, and a scraper always sends the same
        self._one_at_a_time = threading.Lock()
        self._places = threading.Semaphore(_MOST_WAITING)

    def __bool__(self) -> bool:
        return bool(self._hashes)

    @property
    def are_slow(self) -> bool:
        return any(_cost(hashed) >= _SLOW_COST for hashed in self._hashes.values())

    def accept(self, authorization: str) -> bool:
        """Raises BusyError."""
        if not self._hashes:
            return True
        scheme, _, encoded = authorization.partition(" ")
        try:
            credentials = base64.b64decode(encoded, validate=True)
        except ValueError:
            return False
        if scheme.lower() != "basic" or b":" not in credentials:
            return False
        import hashlib

        key = hashlib.sha256(credentials).digest()
        if (verdict := self._verdicts.get(key)) is not None:
            return verdict
        with self._turn():
            if (verdict := self._verdicts.get(key)) is None:
                verdict = self._check(credentials)
            if len(self._verdicts) >= _MOST_REMEMBERED:  # wrong guesses do not push out the scraper
                self._verdicts = dict([item for item in self._verdicts.items() if item[1]][: _MOST_REMEMBERED // 2])
            self._verdicts[key] = verdict
        return verdict

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """The queue is short, so that wrong passwords hold only a few of the listener's connections."""
        with contextlib.ExitStack() as held:
            for gate, patience in ((self._places, 0.0), (self._one_at_a_time, _QUEUE_SECONDS)):
                if not gate.acquire(timeout=patience):
                    raise BusyError
                held.callback(gate.release)
            yield

    def _check(self, credentials: bytes) -> bool:
        import bcrypt

        user, _, password = credentials.partition(b":")
        hashed = self._hashes.get(user) or min(self._hashes.values(), key=_cost)  # an unknown user takes time too
        try:
            return bcrypt.checkpw(password[:72], hashed) and user in self._hashes
        except ValueError:
            return False
