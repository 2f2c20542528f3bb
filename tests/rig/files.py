"""Making and changing the files of the fake /sys and /dev."""

import os


def put(path, data, mode=0o444):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else f"{data}\n".encode())
    path.chmod(mode)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def overwrite(path, data, offset=None):
    """Change a file in place: the driver keeps descriptors open, so the inode must stay."""
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.pwrite(descriptor, data, offset or 0)
        if offset is None:
            os.ftruncate(descriptor, len(data))
    finally:
        os.close(descriptor)
