"""Intel's real Level Zero driver on a fake kernel. See README.md."""

from tests.rig.control import Rig, running
from tests.rig.places import RIG_DIR, RigError

__all__ = ["RIG_DIR", "Rig", "RigError", "running"]
