"""The functions of `gpublas.nn` and `gpublas.training`."""

from functools import partial
from itertools import product

import numpy as np

from gpublas import gpuarray, nn, random, training
from gpublas.autodiff import stopGradient
from gpublas.hooks import wide
from tests.autodiff.case import Case, positive

CASES = []
MAPS = (2, 4, 5, 4)


def case(name, *inputs, call=None, refused=None, waits=False, **settings):
    """`call`, by default the function itself, gets the inputs and the settings."""
    function = partial(call or getattr(nn, name), **settings)
    CASES.append(Case(f"nn.{name}", function, *inputs, refused=refused, waits=waits))


def seeded(function):
    return lambda *args, **options: (random.seed(3), function(*args, **options))[1]


def statistics(x):
    return [gpuarray.full(x.shape[1], value, wide(x.dtype)) for value in (0.25, 2)]


for kind in nn.ACTIVATIONS:
    case("activation", (3, 4), kind=kind, slope=0.2, alpha=1.5, low=-0.5, high=0.75)
case("linear", (2, 3, 4), (4, 5), (5,))
case("linear", (3, 4), (5, 4), transpose=True)
case("linear", (4, 4), call=lambda x: nn.linear(x, x, x[0]))
case("convolution", MAPS, (6, 4, 3, 2), (6,))
case("convolution", MAPS, (6, 2, 2, 2), stride=(2, 1), pad=1, dilation=(1, 2), groups=2)
case("convolution", (2, 2, 3, 4, 3), (3, 2, 2, 2, 2), (3,), pad="same")
case("deconvolution", MAPS, (4, 3, 2, 3), (6,), stride=2, pad=(0, (1, 2)), groups=2, outputPad=1)
case("embedding", np.array([[1, 0, 1], [3, 1, 1]]), (5, 3))

case("layerNorm", (2, 3, 5), (5,), (5,), epsilon=0.1)
case("layerNorm", (3, 5), (5,), call=lambda x, w: nn.layerNorm(x, w, w, save=True)[0])
case("rmsNorm", (2, 3, 5), (5,), epsilon=0.1)
case("groupNorm", MAPS, (4,), (4,), call=lambda x, *weights: nn.groupNorm(x, 2, *weights))
case("prelu", (3, 4, 2), (4,))
case("prelu", (3,), (1,))
case("instanceNorm", MAPS, (4,), (4,))
case("instanceNorm", MAPS, epsilon=0.1)
for train in (True, False):
    case(
        "batchNorm", MAPS, (4,), (4,), call=lambda *xs, **how: nn.batchNorm(*xs, *statistics(xs[0]), **how), train=train
    )
case(
    "batchNorm",
    (3, 2),
    positive(2),
    call=lambda x, w: nn.batchNorm(x, w, w, w, w, train=False),
    refused="batchNorm .its argument mean",
)

case("avgPool", MAPS, size=3, stride=(2, 1), pad=1, includePad=False)
case("maxPool", MAPS, size=(3, 2), stride=1, pad=1)
case("maxPool", MAPS)
case("avgPool", (2, 3, 6), size=3, pad=1, ceilMode=True)
case("pad", MAPS, widths=(2, (0, 1)), mode="reflect")
case("globalAvgPool", MAPS)
case("globalMaxPool", MAPS)
case("upsample", MAPS, scale=(2, 3), mode="linear")
for across in (True, False):
    case("localResponse", MAPS, size=3, alpha=0.5, acrossMaps=across)
case("localContrast", MAPS, size=3, alpha=0.5, includePad=False)
case("subtractMean", MAPS, size=3)
for p in (0, 0.25):
    case("dropout", (4, 5), call=seeded(nn.dropout), p=p, waits=True)
case("dropout", (4, 5, 2), call=seeded(nn.dropout), wholeMaps=True, waits=True)
for fold in (nn.sumOf, nn.productOf):
    case(fold.__name__, (2, 3), (2, 3), call=lambda x, y, f=fold: [f([x]), f((x, y)), f([x, y, x])])
    case(fold.__name__, (2, 1), (3,), call=lambda x, y, f=fold: f([x, y, x]))


def recurrent(x, W, h, c, lengths, stack, isPair, **settings):
    y, state = nn.recurrent(x, W / 4, stack, state=(h, c) if isPair else h, lengths=lengths, **settings)
    return [array for part in (y, state) for array in (part if isinstance(part, (list, tuple)) else [part])]


for (mode, direction), getSequences in product([("lstm", "bi"), ("gru", "uni")], (True, False)):
    stack, state = nn.RecurrentStack(3, 2, 2, mode, direction), (4 if direction == "bi" else 2, 2, 2)
    inputs = (3, 2, 3), (stack.size,), state, state, np.array([3, 2])
    case("recurrent", *inputs, call=recurrent, stack=stack, isPair=mode == "lstm", getSequences=getSequences)
STACK = nn.RecurrentStack(3, 2, 2, "tanh")
for part in (0, 1):
    call = seeded(lambda x, W, part=part: nn.recurrent(x, W / 4, STACK, dropout=0.25, layout="NTC")[part])
    case("recurrent", (2, 4, 3), (STACK.size,), call=call, waits=True)
case("recurrent", (3, 2, 3), (STACK.size,), call=lambda x, W: nn.recurrent(x, W / 4, STACK))
case("RecurrentStack.partsOf", (STACK.size,), call=lambda W: STACK.partsOf(W.copy())[1].values())
case(
    "checkLengths", (3,), np.array([2, 0]), call=lambda x, lengths: x[:2] * nn.checkLengths(lengths, 2).astype(x.dtype)
)

case("rbmProbs", (3, 4), (4, 2), (2,))
case("rbmFreeEnergy", (3, 4), (4, 2), (4,), (2,))
case("rbmFreeEnergy", (3, 4), (4, 2))
case("rbmSample", (3, 4), (4, 2), refused="rbmSample has no gradient")
case("rbmLogPartition", (4, 2), refused="rbmLogPartition returns a Python float")

LABELS = np.array([[0, 2], [1, 2], [3, 3]])
TARGETS = np.array([4, 3]), np.array([1, 1, 2]), np.array([2, 1])


def weighed(function, samples=3, **arrays):
    """`function` with constant weights for the samples, and for what `arrays` gives the sizes of."""

    def call(x, *others, **settings):
        sizes = arrays | {"sampleWeights": samples}
        return function(x, *others, **{k: gpuarray.arange(n, dtype=x.dtype) for k, n in sizes.items()}, **settings)

    return call


for kind in ("mse", "abs", "bce", "smoothL1", "hinge"):
    case("pointwiseCost", (3, 4), (3, 4), kind=kind, alpha=-1.5, beta=0.75)
case("pointwiseCost", (3, 4), (3, 4), call=weighed(nn.pointwiseCost), kind="smoothL1", alpha=2)
case("pointwiseCost", (3, 4), (3, 4), call=weighed(nn.pointwiseCost, posWeight=4), kind="bce", alpha=2)
case("crossEntropy", (3, 2, 4), LABELS, call=weighed(nn.crossEntropy, weights=4), axis=-1, smoothing=0.25)
case("crossEntropy", (3, 4), positive(3, 4), call=nn.crossEntropy, refused="crossEntropy .its argument labels")
case("klDivergence", (3, 4), LABELS, call=weighed(lambda x, t, **k: nn.klDivergence(x[:, :2], t.astype(x.dtype), **k)))
case("ctc", (4, 2, 3), *TARGETS, call=weighed(nn.ctc, 2))
case("totalWeight", (3,), call=lambda w: nn.totalWeight(w, (3, 2)), refused="totalWeight has no gradient")
case("countLabels", (3,), LABELS, call=lambda w, t: nn.countLabels(t, sampleWeights=w), refused="countLabels has no")
case("pointwiseCost", (3, 2), LABELS > 1, call=lambda x, t: nn.pointwiseCost(x, t, "bce", out=x[0, :1] * 2))
case("crossEntropy", (3, 4), LABELS[:, 0])
case("crossEntropy", (3, 4, 2), LABELS, ignoreLabel=2, alpha=3)
case("ctc", (4, 2, 3), *TARGETS, alpha=2)
case("ctc", (4, 2, 4), np.array([2, 3]), *TARGETS[1:], blank=3, zeroInfinity=True)
case("countLabels", (3,), LABELS, call=lambda x, labels: x * nn.countLabels(labels, 2).astype(x.dtype))
case("countMistakes", (3, 4), (3, 4), call=lambda x, t: x * nn.countMistakes(x, t).astype(x.dtype))
case("countMistakes", (3, 4, 2), LABELS, call=lambda x, labels: x * nn.countMistakes(x, labels).astype(x.dtype))
case("countBinaryMistakes", (3,), (3,), call=lambda x, t: x * nn.countBinaryMistakes(x, t).astype(x.dtype))


def second(name, call, *inputs):
    case(name, *inputs, call=call, refused=f"{name} has no gradient")


def written(function, like, keyword="gradW"):
    function(**{keyword: (out := gpuarray.zeros_like(like))})
    return out


def withSaved(name, x, *weights):
    """The gradient function, on what the primitive saved, with only `grad` followed."""
    x, *weights = map(stopGradient, (grad := x, *weights))
    others = statistics(x) if name == "batchNorm" else ()
    y, saved = getattr(nn, name)(x, *weights, *others, save=True)
    return getattr(nn, f"{name}Grad")(y * grad.sum(), x, *weights[:1], saved)


for name in ("maxPool", "dropout", "localResponse", "localContrast", "subtractMean"):
    second(f"{name}Grad", partial(withSaved, name), MAPS)
for name in ("layerNorm", "instanceNorm", "batchNorm"):
    second(f"{name}Grad", partial(withSaved, name), MAPS, (4,), (4,))
second("rmsNormGrad", partial(withSaved, "rmsNorm"), MAPS, (4,))
second(
    "groupNormGrad",
    lambda x, w: nn.groupNormGrad(x, x, w, nn.groupNorm(x, 2, w, w, save=True)[1]),
    (3, 4),
    (4,),
)
second("preluGrad", lambda x: nn.preluGrad(x, x, x[0]), (3, 4))
second("sumOfGrad", lambda x: nn.sumOfGrad(x, [x, x[0]])[1], (3, 4))
second("activationGrad", lambda x: nn.activationGrad(x, x, x, "tanh"), (3,))
second("softmaxGrad", lambda x: nn.softmaxGrad(x, x), (3,))
second("penaltyGrad", lambda x: nn.penaltyGrad(x, x, "l2", 1), (3,))
second("productOfGrad", lambda x: nn.productOfGrad(x, [x, x]), (3,))
second("avgPoolGrad", lambda x: nn.avgPoolGrad(x, x, 1, 1), MAPS)
second("globalAvgPoolGrad", lambda x: nn.globalAvgPoolGrad(x, x[..., None]), (2, 3))
second("globalMaxPoolGrad", lambda x: nn.globalMaxPoolGrad(x, x[..., None]), (2, 3))
second("upsampleGrad", lambda x: nn.upsampleGrad(x, x, 1), MAPS)
second("padGrad", lambda x: nn.padGrad(x, x, 0), MAPS)
second("deconvolutionGrad", lambda x, W: nn.deconvolutionGrad(x, x, W), MAPS, (4, 4, 1, 1))
second("linearGrad", lambda x: written(partial(nn.linearGrad, x, x, x), x), (3, 3))
second("convolutionGrad", lambda x, W: nn.convolutionGrad(x, x, W), MAPS, (4, 4, 1, 1))
second("embeddingGrad", lambda x, ids: written(partial(nn.embeddingGrad, x, ids), x), (4, 2), np.arange(4))
second(
    "recurrentGrad",
    lambda x, W: nn.recurrentGrad(None, x, W, nn.recurrent(x, W, STACK, save=True)[1])[0],
    (2, 1, 3),
    (STACK.size,),
)
second("rbmContrast", lambda v, W: written(partial(nn.rbmContrast, v, W), W), (3, 4), (4, 2))
second("pointwiseCostGrad", lambda x: nn.pointwiseCostGrad(x, x, "mse"), (3,))
second(
    "crossEntropyGrad", lambda x, t: written(partial(nn.crossEntropyGrad, x, t), x[0, 0], "error"), (3, 4), LABELS[:, 0]
)
second("klDivergenceGrad", lambda x: nn.klDivergenceGrad(x, x * x), (3, 4))
second("ctcGrad", nn.ctcGrad, (4, 2, 3), *TARGETS)
case("UsedRows.scale", (3, 2), call=lambda W: (nn.UsedRows(W).scale(y := W * 2, 2), y)[1], refused="UsedRows.scale")


def averaged(x):
    training.moveAverage(average := x * 0, x, 0.5)
    return average


def tallied(x):
    training.tally(sums := x * 0, x[0], 1, 1, total=x[1] * 0)
    return sums


CASES += [
    Case("training.scaled", training.scaled, (3, 4), ()),
    Case("training.moveAverage", averaged, (4,), refused="moveAverage has no gradient"),
    Case("training.tally", tallied, (4,), refused="tally has no gradient"),
]

NOT_OPERATIONS = {
    "takes no float array": """
        nn.checkPad nn.countWindows
        nn.RecurrentStack nn.UsedRows.forget nn.UsedRows.listAll nn.UsedRows.to training.Bookmark* training.Progress
        training.Tray* training.positionOf training.seek training.stateCount training.turnsToHost
    """,
    "gives nothing that depends on the values": "nn.UsedRows training.Parameter* training.Updater",
    "is in test_refusals.py": "training.Updater.step training.Updater.clearGrads",
}
