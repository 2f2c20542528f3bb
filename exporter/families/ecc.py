"""Whether memory is protected by ECC."""

from exporter.families.base import SYSMAN, Family, Reader, Readings, Unavailable
from exporter.levelzero.constants import EccState
from exporter.model import Kind, Metric, State, Status

ENABLED = Metric("hw.gpu.ecc.enabled", "", Kind.GAUGE, "1 if ECC is on, 0 if it is off.")


class Ecc(Reader):
    """Reads the ECC mode through Sysman."""

    def read_slow(self, out: Readings) -> Status:
        state = self.ze.get("zesDeviceGetEccState", self.device.handle).currentState
        if state not in (EccState.ENABLED, EccState.DISABLED):
            raise Unavailable(State.UNSUPPORTED, "the card's firmware does not offer ECC")
        out[self.device.series(ENABLED)] = float(state == EccState.ENABLED)
        return SYSMAN


FAMILY = Family("ecc", "ECC mode", (ENABLED,), Ecc, firmware=True)
