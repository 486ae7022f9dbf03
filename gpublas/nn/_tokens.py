"""Choosing a language model's next tokens."""

from gpublas._core.array import GPUArray, allocate, contiguous
from gpublas._core.dtypes import int32
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes
from gpublas._ops.kernels import FaultSite, Rows
from gpublas._ops.sampling import drawBits
from gpublas._ops.sorting import topk
from gpublas.nn._checks import toCount, toReal, wrongShape

_CHOOSE = Rows("tokens", "ChooseToken")
_NO_TOKEN = FaultSite("sampleTokens: a row of logits has NaN, +inf or only -inf, and so its id")


@operation
def sampleTokens(
    logits: GPUArray, *, temperature: float = 0, topK: int | None = None, topP: float | None = None
) -> GPUArray:
    """Chooses a token for each row of logits (…, vocabulary), and returns their int32 ids (…).

    At `temperature` 0 it takes the first of the largest logits. Otherwise it draws from softmax(logits/temperature),
    restricted to the `topK` likeliest tokens, and then to the fewest whose probabilities add up to `topP`. It uses the
    default random stream. A row with NaN, +∞ or only −∞ gives 0, and raises IndexError at the next wait for the device.
    """
    call = "sampleTokens"
    result, vocabulary = _plan(call, logits), logits.shape[-1]
    temperature = toReal(call, "temperature", temperature, 0)
    count = vocabulary if topK is None else min(toCount(call, "topK", topK), vocabulary)
    share = 1 if topP is None else toReal(call, "topP", topP, 0, 1)

    ids, candidates, bits, sharpness = allocate(result), None, None, 0.0
    if temperature:
        bits, sharpness = drawBits(call, result), 1 / min(max(temperature, 1e-30), 1e30)  # in float32's range
        if count < vocabulary or share < 1:
            logits, candidates = topk(logits, count)
    arrays = contiguous(logits), candidates, bits, ids, _NO_TOKEN.record(ids)
    _CHOOSE(ids.size, logits.shape[-1], *arrays, _NO_TOKEN.number, vocabulary, sharpness, share)
    return ids


@planner
def _plan(call: str, logits: Layout) -> Layout:
    checkDtypes(call, logits=logits)
    if not (logits.ndim and 0 < logits.shape[-1] < 1 << 31):
        raise wrongShape(call, "logits", logits, "(…, vocabulary), with from 1 to 2**31 - 1 tokens")
    return logits.fresh(logits.shape[:-1], int32)
