"""Guards a process that MPICH's launcher has started, until it joins its job.

That launcher takes no notice of an exit status before then, so the other ranks would wait for ever. It heeds a signal.
"""

import os
import stat
import sys
from types import TracebackType

_joined = False


def _launchersSocket() -> int | None:
    """The descriptor of this rank's connection. A child inherits the variables, but `subprocess` closes the socket."""
    try:
        descriptor = int(os.environ["PMI_FD"])
        return descriptor if stat.S_ISSOCK(os.fstat(descriptor).st_mode) else None
    except (KeyError, ValueError, OverflowError, OSError):
        return None


def join() -> None:
    """Ends the guard. From now on no child can become this rank, so none gets the socket."""
    global _joined
    _joined = True
    if (descriptor := _launchersSocket()) is not None:
        os.set_inheritable(descriptor, False)


def guard() -> None:
    """Makes an uncaught exception end in SIGTERM. In a process that is not one of several ranks, it does nothing."""
    if os.environ.get("PMI_SIZE", "1") == "1" or _launchersSocket() is None:
        return
    import signal

    show, pid = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        if not _joined and os.getpid() == pid:
            try:
                sys.stdout.flush()
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)

    sys.excepthook = hook
