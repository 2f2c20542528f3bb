"""Counts a GPU's incidents of one kind, to tell when they repeat."""

from exporter.store.saved_state import Strikes

BURST_SECONDS = 180.0  # trouble that follows other trouble this closely is the same incident
WINDOW_DAYS = 7  # in which incidents count as repeated
MOST_ERRORS = 2
MOST_WEDGES = 3
NO_STRIKES = Strikes()


def with_strike(strikes: Strikes, time: float, most: int) -> Strikes:
    """Once there have been too many, time does not undo that."""
    if (strikes.latest is None or time - strikes.latest > BURST_SECONDS) and len(strikes.moments) < most:
        recent = (each for each in strikes.moments if time - each <= WINDOW_DAYS * 86400)
        return Strikes((*recent, time), time)
    return prolonged(strikes, time)


def prolonged(strikes: Strikes, time: float) -> Strikes:
    return Strikes(strikes.moments, time if strikes.latest is None else max(strikes.latest, time))


def merged(earlier: Strikes, later: Strikes, most: int) -> Strikes:
    for time in later.moments:
        earlier = with_strike(earlier, time, most)
    return earlier if later.latest is None else prolonged(earlier, later.latest)
