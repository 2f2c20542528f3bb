"""The CPU time of a process that may be replaced by another."""


class CpuTime:
    """It never falls."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._process: object = None
        self._reading = 0.0

    def follow(self, process: object, reading: float) -> None:
        """`reading` is all that this process has taken so far."""
        self.seconds += max(reading - (self._reading if process == self._process else 0.0), 0.0)
        self._process = process
        self._reading = reading
