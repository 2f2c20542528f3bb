"""The watch finds calls by the package that makes them, so each way to a GPU has to be in one that it knows."""

import os
import threading
from types import SimpleNamespace

import pytest

from exporter.kernel.files import Folder
from exporter.kernel.processes import Processes
from exporter.levelzero.api import LevelZero
from exporter.worker.call_watch import CallWatch
from tests.support.exporter import eventually


def driver_call(path):
    LevelZero(SimpleNamespace(zesInit=lambda flags: os.close(os.open(path, os.O_RDONLY)) or 0)).call("zesInit", 0)


@pytest.mark.parametrize(
    "call",
    [
        driver_call,
        lambda path: Folder(str(path.parent)).read(path.name),
        lambda path: Processes(str(path.parents[1]), str).owner_of(7),
    ],
    ids=["the driver", "sysfs", "procfs"],
)
def test_a_call_that_blocks_is_seen(call, tmp_path):
    (path := tmp_path / "7/cgroup").parent.mkdir()
    os.mkfifo(path)
    thread, watch = threading.Thread(target=call, args=(path,), daemon=True), CallWatch(10)
    thread.start()
    eventually(lambda: watch.look({"gpu": thread}) or watch.waits["gpu"].own_seconds > 0, pause=0.01)
    os.close(os.open(path, os.O_WRONLY))
    thread.join(20)
    watch.look({"gpu": thread})
    assert watch.waits["gpu"].own_seconds == 0
