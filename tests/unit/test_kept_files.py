"""A file of sysfs that is kept open gives what a fresh read would."""

import errno
import os
import socket

import pytest

from exporter.kernel.files import Folder


def test_the_real_kernel_makes_the_text_anew_for_each_read():
    read = Folder("/sys/class/net/lo/statistics").keep_open("tx_packets")
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        before = int(read())
        for _ in range(3):
            own.sendto(b"x", own.getsockname())
    assert int(read()) >= before + 3


def test_a_file_that_was_removed_is_looked_for_again(tmp_path, monkeypatch):
    """kernfs_seq_start gives ENODEV once a file has been removed, as by an unbind."""
    real_pread = os.pread

    def pread(descriptor, *rest):
        if not os.fstat(descriptor).st_nlink:
            raise OSError(errno.ENODEV, "No such device")
        return real_pread(descriptor, *rest)

    monkeypatch.setattr(os, "pread", pread)
    file, read = tmp_path / "status", Folder(str(tmp_path)).keep_open("status")
    file.write_text("0\n")
    assert read() == "0"
    file.unlink()
    file.write_text("1\n")
    assert read() == "1"
    file.unlink()
    with pytest.raises(FileNotFoundError):
        read()


def test_its_descriptor_goes_with_it(tmp_path):
    def is_open():
        return any(os.path.realpath(f"/proc/self/fd/{each}") == str(file) for each in os.listdir("/proc/self/fd"))

    (file := tmp_path / "status").write_text("0\n")
    read = Folder(str(tmp_path)).keep_open("status")
    read()
    assert is_open()
    del read
    assert not is_open()
