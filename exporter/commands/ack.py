"""
Say that a GPU was repaired or taken out.

That ends its uncorrected error, its repeated faults and what the kernel's log has said against it, and forgets it if it
has gone. A fault that the card still shows stays.
A running exporter acts on it in its next sample, and any other when it starts.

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
from exporter.health.ailments import ONLY_LOGGED, Ailments, effects, only, without
from exporter.model import Cause, Fault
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


def _ended_faults(lasting: Ailments) -> set[Fault]:
    over = (*ONLY_LOGGED, Cause.UNBOUND)
    return {*_ENDED, *effects(only(lasting, *over))} - effects(without(lasting, *over)).keys()


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    address = values.parsed("ADDRESS", values.pci_address, arguments.address)
    if not settings.state_directory:
        raise UsageError("ack needs the exporter's --state.directory; one that has none forgets when it restarts")
    event = new_event(time.time(), address, EventKind.ACKNOWLEDGED, f"{address} was acknowledged")
    event = event._replace(note=_note(arguments.note))
    boot = app.choose_backend(settings).machine().boot
    with contextlib.closing(Store(settings.state_directory)) as store:
        gpus = {gpu.card.address: gpu for gpu in store.load(boot).gpus}
        if address not in gpus:
            raise UsageError(f"the store knows no GPU {address}; it has {', '.join(gpus) or 'none'}")
        store.add_ack(event, boot)
    ending = _ended_faults(gpus[address].verdict.ailments)
    ended = ", ".join(fault for fault in gpus[address].faults if fault in ending)
    others = ", ".join(fault for fault in gpus[address].faults if fault not in ending)
    print(event.message + (f", which ends: {ended}" if ended else ""))
    if others:
        print(f"These stay for as long as the card shows them: {others}")
    return 0
