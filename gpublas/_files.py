"""Writing files."""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: int = 0o666, durable: bool = False) -> Iterator[BinaryIO]:
    """Returns a context manager that opens a new binary file, which replaces `path` when the block ends.

    The new file keeps the old one's permissions, as far as `mode` allows. Readers see the old file or the new one,
    never a part, and a failure leaves the old one. With `durable`, so does a power cut.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f"{target.name[:40]}.{os.urandom(6).hex()}.part")
    try:
        _checkSpelling(os.fspath(path))
        kept = _permissionsOf(target)
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode & (kept or mode))) as file:
            yield file
            if durable:
                file.flush()
                _sync(file.fileno())
        if kept is not None:
            with contextlib.suppress(OSError):  # some file systems have no permissions
                temporary.chmod(kept & mode)
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
    if durable:
        _syncFolder(target.parent)


def writeAtomically(path: str | os.PathLike[str], content: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(content)


def _checkSpelling(path: str) -> None:
    """`realpath` makes a file's name of "new/" and of "missing/../new", which then could not be opened as spelt."""
    folder, name = os.path.split(path)
    if name in ("", os.curdir, os.pardir):
        raise OSError(errno.EISDIR, "Names a folder, not a file")
    os.stat(folder or os.curdir)


def _permissionsOf(target: Path) -> int | None:
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):  # a rename would put a file in the place of a device or a pipe
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL, "Not a regular file")
    return stat.S_IMODE(mode)


def _sync(descriptor: int) -> None:
    """Waits until the drive has stored a file. On macOS, `fsync` leaves it in the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # a network drive may lack it
                raise
    os.fsync(descriptor)


def _syncFolder(folder: Path) -> None:
    """Makes a rename last. Where that cannot be done, a power cut may bring back the old file, whole."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
