"""The exporter that still has the folder when this one starts, as in an upgrade that starts the new pod first."""

from exporter.events import Event, EventKind
from exporter.store.books import LastWord
from exporter.store.database import Store

LONGEST_SILENCE = 180.0  # it writes once a minute, so after this it is stuck


class Predecessor:
    """Follows it through the store. The methods raise StoreError."""

    def __init__(self, now: float) -> None:
        self._met_at = now
        self._after: int | None = None  # the number of the last event that was stored before this one started
        self._acks: dict[str, Event] = {}
        self.word: LastWord | None = None

    def meet(self, store: Store) -> None:
        """Call it before the store's state is read, so that nothing falls between the two."""
        self._after = store.last_event_number()

    def follow(self, store: Store, boot: str) -> list[Event]:
        """Gives every acknowledgement since they met, whether or not it has acted on that."""
        self.word = store.last_word(boot)
        later = [] if self._after is None else store.events_after(self._after, EventKind.ACKNOWLEDGED)
        self._acks |= {ack.id: ack for ack in (*store.waiting_acks(), *later)}
        return list(self._acks.values())

    def told(self, store: Store) -> list[Event]:
        """The events that it has published since they met."""
        waiting = {ack.id for ack in store.waiting_acks()}
        later = [] if self._after is None else store.events_after(self._after)
        return [event for event in (*self._acks.values(), *later) if event.id not in waiting]

    def is_stuck(self, now: float) -> bool:
        return now - max(self._met_at, self.word.moment if self.word else self._met_at) > LONGEST_SILENCE
