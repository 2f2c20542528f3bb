"""What can go wrong with the store. They stand apart from it, so that catching one does not load SQLite."""

from exporter.config.values import Failure


class StoreError(Failure):
    """The store can't be used now. The text says why."""


class Occupied(StoreError):
    """Another exporter has the folder."""


class Unusable(StoreError):
    """The file will never do."""

    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason  # one word, for the name under which it is set aside
