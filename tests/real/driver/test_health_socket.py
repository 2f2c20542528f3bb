"""What the health socket says of the cards that Intel's real driver reads, with its real two minutes."""

import time

from tests.real.driver.support import expect, measuring, serve, value, verdict
from tests.rig import running
from tests.support.health_socket import CRITICAL, OK, WARNING, SocketFolder, Stream, devices

HANG = 600_000


def test_the_ids_are_sysfs_s_and_the_memory_is_of_both_tiles():
    with SocketFolder() as path, running("max1550") as rig, Stream(path) as stream:
        with serve(rig, f"--health.socket={path}") as exporter:
            [(address, device)] = stream.until([OK]).items()
            series = measuring(exporter)
        sysfs_id = (rig.state / "sys/bus/pci/devices" / address / "device").read_text().strip()
    tiles = [value(series, "hw_gpu_memory_limit_bytes", 0, hw_gpu_subdevice=tile) for tile in "01"]
    assert (f"0x{device.device_id}", device.memory) == (sysfs_id, [sum(tiles)])
    assert devices(stream.replies[0])[address] == device


def test_one_hung_card_is_withdrawn_for_good_and_a_hung_node_is_not(tmp_path):
    with (
        SocketFolder() as path,
        SocketFolder() as other_path,
        running("b60", 2) as rig,
        running("b60", 2) as other_rig,
        Stream(other_path) as all_hung,
        serve(other_rig, f"--health.socket={other_path}") as other,
    ):
        flags = f"--health.socket={path}", f"--state.directory={tmp_path}"
        with Stream(path) as stream, serve(rig, *flags):
            address = list(stream.until([OK, OK]))[1]
            all_hung.until([OK, OK])
            other_rig.fault("ioctl", "*", delay_ms=HANG)
            time.sleep(5)
            rig.fault("ioctl", "*", delay_ms=HANG, card=1)
            began = time.monotonic()
            stream.until([OK, CRITICAL], timeout=200)
            assert time.monotonic() - began > 120
        assert stream.severities(address)[-2:] == [WARNING, CRITICAL]

        with Stream(path) as stream, serve(rig, *flags):
            stream.until([OK, CRITICAL], timeout=60)
            assert stream.severities(address) == [CRITICAL]
            rig.clear()
            stream.until([OK, OK], timeout=60)

        expect(other, lambda series: {verdict(series, 0), verdict(series, 1)}, {("failed", "unresponsive")})
        latest = all_hung.latest()  # a card that fell silent a sample before the other has kept its warning
        assert ["no GPU of the node answers" in device.message for device in latest.values()] == [True, True]
        assert max(max(all_hung.severities(address)) for address in latest) < CRITICAL
