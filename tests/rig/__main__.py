"""Run any command against Intel's real Level Zero driver on a fake kernel."""

import argparse
import os
import sys
from pathlib import Path

from tests.rig.control import OPERATIONS, Rig
from tests.rig.install import install
from tests.rig.places import RigError
from tests.rig.run import join, run


def parser():
    top = argparse.ArgumentParser(prog="python -m tests.rig", description=__doc__)
    commands = top.add_subparsers(required=True)

    def add(name, text, action, card=False):
        command = commands.add_parser(name, help=text, description=text)
        command.set_defaults(action=action)
        if name != "install":
            command.add_argument("--name", help="the run's name (not needed inside a run)")
        if card:
            command.add_argument("card", type=int)
        return command

    command = add("install", "fetch Debian's driver into $RIG_DIR, build the shim", lambda o: install(o.suite, o.debs))
    command.add_argument("--suite", default="sid")
    command.add_argument("--debs", type=Path, help="use the .deb files in this folder instead of downloading")

    command = add("run", "run a command on fake cards", run)
    command.add_argument("--profile", help="a name from profiles/, or a .json file (default: b60, or what fits --dump)")
    command.add_argument("--dump", type=Path, metavar="FOLDER", help="a copy of a real card's /sys/class/drm/cardN")
    command.add_argument("--cards", type=int, default=1, choices=range(9))
    command.add_argument("--libraries", type=Path, metavar="DIR", help="use the loader and driver found under DIR")
    command.add_argument("--kernel", default="7.2.0", metavar="RELEASE", help="what uname says (default: 7.2.0)")
    command.add_argument("--btf", choices=("own", "none", "backport"), default="own", help="the kernel's list of types")
    command.add_argument("--ro-sys", action="store_true", help="mount /sys read-only, as in a container")
    command.add_argument("--trace", action="store_true", help="print each access to the fake kernel on stderr")
    for starter in (command, add("exec", "run one more command in a named run", join)):
        starter.add_argument("--user", type=int, metavar="UID", help="run the command as this user")
        starter.add_argument("--capabilities", metavar="LIST", help="keep only these, such as PERFMON,SYS_PTRACE or ''")
        starter.add_argument("command", nargs="+")

    add("knobs", "list the knobs of the running profile", print_knobs)
    add("set", "KNOB=VALUE, COUNTER/s=RATE or {pci}/FILE=TEXT", set_knobs, card=True).add_argument("values", nargs="+")
    command = add("get", "print the file behind a knob", lambda o: print(Rig(o.name).get(o.card, o.knob)), card=True)
    command.add_argument("knob")
    command = add("fault", "make matching accesses wait, fail or abort", add_fault)
    command.add_argument("operation", choices=OPERATIONS)
    command.add_argument("pattern")
    command.add_argument("error", nargs="?", help="an errno name such as EIO, or abort")
    command.add_argument("--delay-ms", type=int, default=0)
    command.add_argument("--card", type=int)
    add("clear", "remove all faults", lambda o: Rig(o.name).clear())
    add("idle", "stop all work on a card, so that it can sleep", lambda o: Rig(o.name).set_idle(o.card), card=True)
    add("busy", "give a card its work back", lambda o: Rig(o.name).set_idle(o.card, False), card=True)
    add("unplug", "make a card vanish", lambda o: Rig(o.name).unplug(o.card), card=True)
    add("plug", "bring a card back, with the profile's values", lambda o: Rig(o.name).plug(o.card), card=True)
    return top


def print_knobs(options):
    for name, knob in Rig(options.name).card(0).knobs.items():
        rate = f"{knob['rate']}/s" if "rate" in knob else ""
        print(f"{name:42} {knob['value']:>20} {rate:>16}  {knob.get('unit', '')}".rstrip())


def set_knobs(options):
    if not all("=" in value for value in options.values):
        raise RigError("write each value as KNOB=VALUE")
    Rig(options.name).set(options.card, dict(value.split("=", 1) for value in options.values))


def add_fault(options):
    Rig(options.name).fault(options.operation, options.pattern, options.error, options.delay_ms, options.card)


def main():
    options = parser().parse_args()
    try:
        if os.geteuid():
            raise RigError("the rig needs root")
        return options.action(options)
    except (RigError, OSError, ValueError) as error:
        print(f"rig: {error}", file=sys.stderr)
        return 125


sys.exit(main())
