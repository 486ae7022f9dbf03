"""Going back to an earlier point of the random streams."""

from collections.abc import Iterable, Mapping

from gpublas._core.device import deviceOf
from gpublas._core.layout import toInteger
from gpublas._ops.copying import copyInto
from gpublas._ops.sampling import Stream, defaultStream
from gpublas.random import Generator


class Bookmark:
    """Remembers the present position of random streams, so that `rewind` can make them repeat their numbers.

    It covers the default stream and any Generators among `objects`, on the named `devices`. The positions stay on the
    devices, so both making a Bookmark and rewinding can be recorded.
    """

    def __init__(self, devices: Iterable[str], objects: Iterable[object] = ()) -> None:
        streams = dict.fromkeys([defaultStream, *(item._stream for item in objects if isinstance(item, Generator))])
        names = [devices] if isinstance(devices, str) else devices
        opened = dict.fromkeys(deviceOf(name, "Bookmark") for name in names)
        self._saved = [(stream, stream.state(device).copy()) for device in opened for stream in streams]

    def rewind(self) -> None:
        """Takes the streams back to where they were when the Bookmark was made."""
        for stream, saved in self._saved:
            copyInto("rewind", stream.state(saved._layout.device), saved)


def positionOf(generator: Generator | None = None) -> tuple[int, dict[str, int]]:
    """Returns the position of a Generator or the default stream: its key, and its number of draws on each device.

    It waits for those devices.
    """
    return _streamOf("positionOf", generator).position()


def seek(key: int, draws: Mapping[str, int], generator: Generator | None = None) -> None:
    """Moves a Generator, or the default stream, to a position that `positionOf` returned. It opens no device."""
    stream, key = _streamOf("seek", generator), toInteger("seek", "key", key)
    counts = {name: toInteger("seek", "a number of draws", count) for name, count in dict(draws).items()}
    if not all(0 <= number < 1 << 64 for number in (key, *counts.values())):
        raise ValueError(f"seek: got the key {key} and the draws {counts}, needs integers from 0 to 2**64 - 1")
    stream.seek(key, counts)


def _streamOf(call: str, generator: Generator | None) -> Stream:
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"{call}: got {type(generator).__name__}, needs a random.Generator or None")
    return defaultStream if generator is None else generator._stream
