"""Uevents of a test's own. The kernel repeats what root sends it, to the sender's network namespace alone."""

_SEND = """
import socket, struct, sys
text = "\\0".join(sys.argv[2:]).encode() + b"\\0"
with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 15) as link:
    if sys.argv[1] == "kernel":
        link.sendto(struct.pack("=IHHII", 16 + len(text), 16, 1, 1, 0) + text, (0, 0))
    else:
        link.sendto(text, (0, 1))
"""


def wedge_command(pid, python, card, recovery, sender="kernel"):
    """Announces a rig's card as wedged in that process's network namespace, which must not be the machine's."""
    header = f"change@/{card.pci.relative_to(card.sys)}/drm/card{card.index}"
    return ["nsenter", f"--net=/proc/{pid}/ns/net", python, "-c", _SEND, sender, header, f"WEDGED={recovery}"]
