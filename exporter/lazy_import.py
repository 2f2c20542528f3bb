"""Keeps a library from loading modules for features that the exporter does not use. OpenSSL alone takes 5 MiB."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def not_yet(*names: str) -> Iterator[None]:
    """
    Whatever imports these modules within the block gets stand-ins, which load the real ones on later use.

    A package that asks for one of their members within the block gets an empty class, which does for an annotation or
    for the base of a class that goes unused. That spoils the package for other uses, so it stays the importer's own
    copy, and anyone else who imports it gets a whole one.

    No other thread may import one of these modules meanwhile, so put off a common one only at the start.
    """
    spoilt: set[str] = set()

    class StandIn(ModuleType):
        """A module that is not loaded yet."""

        def __getattr__(self, member: str) -> object:
            if sys.modules.get(self.__name__) is not self:
                return getattr(importlib.import_module(self.__name__), member)
            if member.startswith("__"):
                raise AttributeError(member)
            spoilt.add(sys._getframe(1).f_globals["__name__"].partition(".")[0])
            return type(member, (), {})

    before = set(sys.modules)
    stand_ins = {name: StandIn(name) for name in names if name not in before}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in sys.modules.keys() - before:
            if name in stand_ins or name.partition(".")[0] in spoilt:
                del sys.modules[name]


def load_grpc() -> None:
    """Import grpc without its asyncio half, which takes 3 MiB and brings OpenSSL. Only at the start."""
    with not_yet("asyncio", "grpc.aio"):
        importlib.import_module("grpc")
