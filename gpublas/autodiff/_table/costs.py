"""The costs in `gpublas.nn`. Their gradient functions give −∂cost/∂pred times a `lossScale`, which carries `grad`."""

from typing import Any

from gpublas import nn, training
from gpublas._core.array import GPUArray, allocate
from gpublas._core.dtypes import float64, wide
from gpublas._ops.elementwise import multiply
from gpublas.autodiff._rules import differentiable, refused
from gpublas.autodiff._shares import fittedProduct
from gpublas.nn._means import WEIGHTED, sharesIn


def _scale(grad: GPUArray, factor: float) -> GPUArray:
    return multiply(grad.reshape(()), float(factor), allocate(grad._layout.fresh((), float64)))


def _ofPred(
    grad: GPUArray,
    pred: GPUArray,
    target: GPUArray,
    kind: str,
    beta: float,
    posWeight: Any,
    sampleWeights: GPUArray | None,
    alpha: float,
) -> GPUArray:
    settings: dict[str, Any] = {"beta": beta, "posWeight": posWeight, "sampleWeights": sampleWeights}
    return nn.pointwiseCostGrad(pred, target, kind, **settings, lossScale=_scale(grad, -alpha))


def _ofTarget(
    grad: GPUArray,
    pred: GPUArray,
    target: GPUArray,
    kind: str,
    beta: float,
    posWeight: Any,
    sampleWeights: GPUArray | None,
    alpha: float,
) -> GPUArray | None:
    if kind == "hinge":  # which looks only at the target's side
        return None
    if kind != "bce":  # these depend on target − pred alone
        return _ofPred(grad, pred, target, kind, beta, posWeight, sampleWeights, -alpha)
    x = pred.astype(wide(pred.dtype))
    slopes = (posWeight - 1) * nn.activation(-x, "softPlus") - x
    return WEIGHTED(None, slopes, sharesIn("gradient", sampleWeights, x.shape, x, None) * grad.reshape(()) * alpha)


differentiable(nn.pointwiseCost, pred=_ofPred, target=_ofTarget)
differentiable(
    nn.crossEntropy,
    logits=lambda grad, logits, labels, ignoreLabel, axis, weights, smoothing, sampleWeights, alpha: (
        nn.crossEntropyGrad(
            logits,
            labels,
            ignoreLabel,
            axis=axis,
            weights=weights,
            smoothing=smoothing,
            sampleWeights=sampleWeights,
            lossScale=_scale(grad, -alpha),
        )
    ),
)
differentiable(
    nn.klDivergence,
    logits=lambda grad, logits, target, axis, sampleWeights, alpha: nn.klDivergenceGrad(
        logits, target, axis=axis, sampleWeights=sampleWeights, lossScale=_scale(grad, -alpha)
    ),
)
differentiable(
    nn.ctc,
    logits=lambda grad, logits, lengths, labels, labelLengths, blank, zeroInfinity, sampleWeights, alpha: nn.ctcGrad(
        logits,
        lengths,
        labels,
        labelLengths,
        blank,
        zeroInfinity,
        sampleWeights=sampleWeights,
        lossScale=_scale(grad, -alpha),
    ),
)
differentiable(
    training.scaled,
    x=lambda grad, factor: training.scaled(grad, factor),
    factor=lambda grad, x, factorLike: fittedProduct(grad, x, factorLike),
)

# A count does not change with a small change of the logits. It does with one of the weights, which have no formula.
differentiable(nn.countBinaryMistakes, logits=lambda: None, target=lambda: None)
differentiable(nn.countMistakes, logits=lambda: None, labels=lambda: None)
refused(nn.countLabels, nn.totalWeight)

refused(nn.pointwiseCostGrad, nn.crossEntropyGrad, nn.klDivergenceGrad, nn.ctcGrad, writes="error")
refused(training.tally, writes="sums total")
refused(training.moveAverage, writes="average")
