"""Forking, passing on signals, and dropping privileges."""

import ctypes
import os
import signal
import sys

from tests.rig.places import RigError

libc = ctypes.CDLL(None, use_errno=True)

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_SI_KERNEL, _PR_SET_PDEATHSIG = 0x80, 1


def checked(result, what):
    if result:
        raise RigError(f"{what}: {os.strerror(ctypes.get_errno())}")


def supervised(body):
    """Run `body` in a child that ends with us. Pass signals on, reap whatever ends, and return its exit status."""
    wanted = {*_FORWARDED, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    sys.stdout.flush()
    if not (child := os.fork()):
        status = 125
        try:
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            status = body()
        except (RigError, OSError) as error:
            print(f"rig: {error}", file=sys.stderr)
        finally:
            os._exit(status)
    while True:
        info = signal.sigwaitinfo(wanted)
        if info.si_signo != signal.SIGCHLD:
            if info.si_code != _SI_KERNEL:  # the terminal has already signalled the whole group
                os.kill(child, info.si_signo)
            continue
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status


def become(command, user, capabilities):
    """Replace this process with `command`. `capabilities` is None for the user's usual ones."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    options = [f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
    if capabilities is not None:
        kept = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities.split(",") if name)])
        options += [f"--bounding-set={kept}", f"--inh-caps={kept}", f"--ambient-caps={kept}"]
    command = ["setpriv", *options, "--", *command] if options else command
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise RigError(f"cannot start {command[0]}: {error.strerror}") from None
