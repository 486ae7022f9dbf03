"""The cost of a transcription whose timing is not known."""

from itertools import groupby
from typing import Any

from gpublas import GPUArray, MatVec, hooks, nn
from layers._core.checks import Data, ModuleError, ModuleTypeError, mapArrays, shapeOf
from layers._costs.joint import JointCost
from layers._settings import Setting, checkCount


class CTC(JointCost):
    """Connectionist temporal classification, the cost for a transcription whose timing is not known.

    The error is the mean over the batch of −log P(labels | logits), where P sums over all alignments. The prediction is
    the list [logits (T, B, V), lengths (B)], for V classes of which one is the `blank`. The target is the list [labels,
    label lengths (B)], with all samples' labels end to end in one vector. The gradient is that of the logits.

    Frames past a sample's length, and labels past the last target, are not read. A target that no alignment can give
    has no gradient, and an error of inf, or of 0 with `zeroInfinity`. A sample with a length or a label out of range,
    or with the blank as a label, adds no error and no gradient, and raises IndexError at the next wait for the device.
    """

    _transcribes = True
    _targetKind = "ids"
    blank = Setting(checkCount, 0)
    zeroInfinity = Setting(lambda owner, name, value: bool(value))

    def __init__(self, blank: int = 0, zeroInfinity: bool = False, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.blank = blank
        self.zeroInfinity = zeroInfinity

    def _check(self, pred: Data, target: Data) -> None:
        logits, _ = self._checkPred(pred)
        labels, counts = self._pair(target, "the target", "[flat labels, label lengths]")
        self._checkIntegers("labels", labels, (labels.size,))
        self._checkIntegers("label lengths", counts, logits.shape[1:2])

    def _checkPred(self, pred: Data) -> tuple[GPUArray, GPUArray]:
        logits, lengths = self._pair(pred, "the prediction", "[logits, lengths]")
        if logits.dtype not in hooks.FLOATS:
            raise ModuleTypeError(f"{self._label}: the logits are {logits.dtype}, needs a float dtype")
        if logits.ndim != 3 or not 0 <= self.blank < logits.shape[2]:
            raise ModuleError(
                f"{self._label}: got logits of shape {logits.shape}, needs (T, B, V) with V above blank={self.blank}"
            )
        self._checkIntegers("lengths", lengths, logits.shape[1:2])
        return logits, lengths

    def _pair(self, data: Data, what: str, needed: str) -> tuple[GPUArray, GPUArray]:
        if not isinstance(data, list) or [isinstance(item, GPUArray) for item in data] != [True, True]:
            raise ModuleError(f"{self._label}: got shape {shapeOf(data)} for {what}, needs the list {needed}")
        return data[0], data[1]

    def _checkIntegers(self, what: str, array: GPUArray, shape: hooks.Shape) -> None:
        if array.dtype not in hooks.INDICES:
            raise ModuleTypeError(
                f"{self._label}: the {what} are {array.dtype}, needs int32 or int64; call astype('int32')"
            )
        if array.shape != shape:
            raise ModuleError(f"{self._label}: got {what} of shape {array.shape}, needs {shape}")

    def _batchSizeOf(self, pred: Data) -> int:
        return len(pred[1])

    def _arguments(self, pred: Data, target: Data) -> tuple[GPUArray, GPUArray, GPUArray, GPUArray, int, bool]:
        return pred[0], pred[1], target[0], target[1], self.blank, self.zeroInfinity

    def _shapeOfTerms(self, pred: Data) -> hooks.Shape:
        return (len(pred[1]),)

    def _countTerms(self, target: Data, sampleWeights: GPUArray | None) -> GPUArray | None:
        return None if sampleWeights is None else self._totalWeight(sampleWeights, target[1].shape)

    def _grad(self, pred: Data, target: Data, **keywords: Any) -> GPUArray:
        return nn.ctcGrad(*self._arguments(pred, target), **keywords)

    def _writeError(self, pred: Data, target: Data) -> None:
        nn.ctc(*self._arguments(pred, target), out=self.devErr, alpha=len(pred[1]))

    def _measure(self, pred: Data, target: Data, sampleWeights: GPUArray | None) -> float:
        return float(nn.ctc(*self._arguments(pred, target), sampleWeights=sampleWeights))

    def decode(self, pred: Data, lengths: GPUArray | None = None) -> list[list[int]]:
        """Returns a list of labels for each sample, by greedy decoding. It waits for the device.

        It takes the likeliest class of each frame, merges repeats, and then drops the blanks. Pass `[logits, lengths]`,
        as for a call, or the two as separate arguments.
        """
        given = pred if lengths is None else [pred, lengths]
        logits, frames = self._checkPred(mapArrays(self._label, given, lambda array: array))
        ends = frames.get().tolist()
        for end in ends:
            if not 0 <= end <= len(logits):
                raise IndexError(f"{self._label}: length {end} is out of range: it must be from 0 to {len(logits)}")
        paths = MatVec.argmax(logits, 2).get().T.tolist()
        return [[k for k, _ in groupby(path[:end]) if k != self.blank] for path, end in zip(paths, ends, strict=True)]
