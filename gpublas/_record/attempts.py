"""The two calls that lead to a recording."""

from typing import Any

from gpublas._core import tape
from gpublas._core.array import GPUArray, wrap
from gpublas._ops.copying import copyInto
from gpublas._record.arena import Arena
from gpublas._record.arguments import replaceArrays, standIn
from gpublas._record.log import Log
from gpublas._record.optimized import OptimizedRecording
from gpublas._record.recording import Call, Recording, Rehearsal


def rehearse(call: Call) -> tuple[Rehearsal, Any]:
    """Makes the first call, which runs on the caller's own arrays and gets any one-off set-up out of the way."""
    # Under owners of their own, arguments can be told from other views of the same memory.
    views = [wrap(array._layout, array._ptr, (array._owner,)) for array in call.arrays]
    result = call.logged(log := Log(call.name, strict=call.strict), views)
    return Rehearsal(log, views), replaceArrays(result, GPUArray.copy)


def recordAfter(rehearsal: Rehearsal, call: Call, bound: list[int], arena: Arena | None) -> tuple[Rehearsal, Any]:
    """Makes the second call, on copies of the arguments. If it cannot be replayed, it is only another rehearsal.

    The arguments numbered in `bound` are used where they lie, so the recording serves only those addresses. With an
    arena, the recording is an optimised one.
    """
    log, lender = Log(call.name, arena is not None, call.strict), Log(call.name, arena is not None)
    with tape.watchedBy(lender):
        buffers = [array if index in bound else standIn(array) for index, array in enumerate(call.arrays)]
    copied = [index for index in range(len(buffers)) if index not in bound]
    for index in copied:
        copyInto("record", buffers[index], call.arrays[index])
    try:
        result = call.logged(log, buffers)
    finally:
        for index in copied:
            if id(buffers[index]._owner) in log.written:
                copyInto("record", call.arrays[index], buffers[index])
    recording = (OptimizedRecording if arena else Recording)(call, log, buffers, copied, result)
    result = replaceArrays(result, GPUArray.copy)
    if not recording.repeats(rehearsal):
        return Rehearsal(log, buffers), result
    if arena and isinstance(recording, OptimizedRecording):
        recording.moveTo(arena, call, lender)
    return recording, result
