"""Chooses, for each sample, the best source that works. Every family that has a fallback goes through here."""

from collections.abc import Callable

from exporter.families.base import FAILURES, Device, Reader, Readings
from exporter.model import State, Status

_LASTING = (State.UNSUPPORTED, State.FORBIDDEN)


class _Source:
    """One way to read a family: its reader, or why there is none."""

    def __init__(self, open_reader: Callable[[Device], Reader]) -> None:
        self.open_reader = open_reader
        self.reader: Reader | None = None
        self.absence: Exception | None = None
        self.absence_lasts = False


class Sources(Reader):
    """
    Reads a family from the first of its sources that works. Each is a reader that raises when it can't serve.

    A better source is asked first in every sample, and one that was not found is looked for again with every slow
    read, so a fallback ends by itself. Meanwhile the status names the fallback, with the better source's trouble.
    """

    def __init__(self, device: Device, *open_readers: Callable[[Device], Reader]) -> None:
        super().__init__(device)
        self._sources = [_Source(open_reader) for open_reader in open_readers]
        self.serving: Reader | None = None  # the reader that gave the last sample
        self._just_opened = True
        if not any([self._open(source) for source in self._sources]):  # noqa: C419 - each is to be opened
            raise self._most_telling([source.absence for source in self._sources if source.absence])

    def _open(self, source: _Source) -> Reader | None:
        try:
            source.reader = source.open_reader(self.device)
        except FAILURES as error:
            source.absence = error.with_traceback(None)
            source.absence_lasts = self.device.explain(error).state in _LASTING
        return source.reader

    def _most_telling(self, failures: list[Exception]) -> Exception:
        """A source that fails says more than one that the card lacks."""
        passing = [failure for failure in failures if self.device.explain(failure).state not in _LASTING]
        own = [failure for failure in passing if not self.device.explain(failure).indirect]
        return (own or passing or failures)[0].with_traceback(None)

    def look_again(self) -> None:
        """Look for the sources that were not found."""
        for source in self._sources:
            if source.reader is None and not self._just_opened:
                self._open(source)
        self._just_opened = False

    def read_slow(self, out: Readings) -> Status | None:
        self.look_again()
        return self._first_that_works(out, slow=True)

    def read(self, out: Readings) -> Status | None:
        return self._first_that_works(out, slow=False)

    def _first_that_works(self, out: Readings, *, slow: bool) -> Status | None:
        failures: list[Exception] = []
        partial: Readings = {}  # what the best source gave before it failed
        for source in self._sources:
            reader = source.reader or (None if source.absence_lasts else self._open(source))
            if reader is None:
                failures.append(source.absence or OSError())
                continue
            readings: Readings = {}
            try:
                status = reader.read_slow(readings) if slow else reader.read(readings)
            except FAILURES as error:
                failures.append(error)
                partial = partial or readings
                continue
            out.update(readings)
            self.serving = self.serving if slow else reader
            return self._as_fallback(status, failures[0]) if status and failures else status
        out.update(partial)
        raise self._most_telling(failures)

    def _as_fallback(self, status: Status, failure: Exception) -> Status:
        trouble = self.device.explain(failure)
        cause = "; ".join(dict.fromkeys(filter(None, (trouble.cause, status.cause))))
        return status._replace(cause=cause, need=trouble.need, relist=trouble.relist)
