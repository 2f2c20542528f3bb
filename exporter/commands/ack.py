"""
Say that a GPU was repaired or taken out.

That ends its uncorrected error and its repeated faults, and forgets it if it has gone. A fault that the card still
shows stays. A running exporter acts on it in its next sample, and any other when it starts.

Exit status: 1 if the store can't be written.
"""

import argparse
import contextlib
import time

from exporter import app
from exporter.config import values
from exporter.config.settings import ALWAYS, Settings
from exporter.config.values import UsageError
from exporter.events import EventKind, new_event
from exporter.model import Fault
from exporter.store.database import Store

SETTINGS = (*ALWAYS, "state.directory")

_LONGEST_NOTE = 500
_ENDED = (Fault.GONE, Fault.UNCORRECTED_ERROR, Fault.REPEATED_FAULTS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", metavar="ADDRESS", help="the GPU's PCI address")
    parser.add_argument("--note", default="", metavar="TEXT", help="what was done, for the history")


def _note(text: str) -> str:
    note = " ".join(text.split())
    if len(note) > _LONGEST_NOTE or not note.isprintable():
        raise UsageError(f"--note: expected up to {_LONGEST_NOTE} characters of text")
    return note


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    address = values.parsed("ADDRESS", values.pci_address, arguments.address)
    if not settings.state_directory:
        raise UsageError("ack needs the exporter's --state.directory; one that has none forgets when it restarts")
    event = new_event(time.time(), address, EventKind.ACKNOWLEDGED, f"{address} was acknowledged")
    event = event._replace(note=_note(arguments.note))
    boot = app.choose_backend(settings).machine().boot
    with contextlib.closing(Store(settings.state_directory)) as store:
        faults = {gpu.card.address: gpu.faults for gpu in store.load(boot).gpus}
        if address not in faults:
            raise UsageError(f"the store knows no GPU {address}; it has {', '.join(faults) or 'none'}")
        store.add_ack(event, boot)
    ended = ", ".join(fault for fault in faults[address] if fault in _ENDED)
    others = ", ".join(fault for fault in faults[address] if fault not in _ENDED)
    print(event.message + (f", which ends: {ended}" if ended else ""))
    if others:
        print(f"These stay for as long as the card shows them: {others}")
    return 0
