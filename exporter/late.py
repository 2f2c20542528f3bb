"""Keeps a library from loading modules for features that the exporter does not use. OpenSSL alone takes 5 MiB."""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def not_yet(*names: str) -> Iterator[None]:
    """
    Whatever imports these modules within the block gets stand-ins, which load the real ones when they are used after
    it. Within it their members are empty classes, which do for annotations and for bases of classes that go unused.

    Only for imports at the start, before there are other threads.
    """

    class StandIn(ModuleType):
        def __getattr__(self, member: str) -> object:
            if sys.modules.get(self.__name__) is not self:
                return getattr(importlib.import_module(self.__name__), member)
            if member.startswith("__"):
                raise AttributeError(member)
            return type(member, (), {})

    stand_ins = {name: StandIn(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]
