"""The functions that the built-in layers and costs are made of, each with its gradient. docs/nn.md lists them.

A forward function `f(x, weights…, settings…)` returns y. Where its gradient needs more than x and y, it takes
`save=True`, and then returns `(y, saved)`.

Its gradient function `fGrad(grad, x, …)` takes the gradient of y and returns that of x, or None with `withData=False`.
It writes the gradient of a weight only if it is given an array for it, such as `gradW`. That array becomes
alpha·new + beta·old.

A cost returns a 0-d array, or writes to `out`. `sampleWeights` make its mean a weighted one, and `counted`, an array of
one float64, receives the total weight of the terms. A cost's gradient function returns −∂cost/∂x, times `lossScale` if
that is given, and writes the cost itself to `error` if that is given. `alpha` multiplies the cost, but not its
gradient.

Inputs may be any views. An array that is written must be contiguous, and share no memory with another argument.
"""

from gpublas.nn._activations import ACTIVATIONS, activation, activationGrad, penaltyGrad, softmaxGrad
from gpublas.nn._attention import attention, attentionGrad
from gpublas.nn._batchnorm import batchNorm, batchNormGrad
from gpublas.nn._convolution import convolution, convolutionGrad, deconvolution, deconvolutionGrad
from gpublas.nn._costs import countBinaryMistakes, pointwiseCost, pointwiseCostGrad
from gpublas.nn._crossentropy import (
    countLabels,
    countMistakes,
    crossEntropy,
    crossEntropyGrad,
    klDivergence,
    klDivergenceGrad,
)
from gpublas.nn._ctc import ctc, ctcGrad
from gpublas.nn._dropout import dropout, dropoutGrad
from gpublas.nn._embedding import UsedRows, embedding, embeddingGrad
from gpublas.nn._folds import productOf, productOfGrad, sumOf, sumOfGrad
from gpublas.nn._groupnorm import groupNorm, groupNormGrad
from gpublas.nn._kvcache import KVCache
from gpublas.nn._linear import linear, linearGrad
from gpublas.nn._localnorms import (
    localContrast,
    localContrastGrad,
    localResponse,
    localResponseGrad,
    subtractMean,
    subtractMeanGrad,
)
from gpublas.nn._means import totalWeight
from gpublas.nn._norms import instanceNorm, instanceNormGrad, layerNorm, layerNormGrad
from gpublas.nn._padding import pad, padGrad
from gpublas.nn._pooling import avgPool, avgPoolGrad, maxPool, maxPoolGrad
from gpublas.nn._prelu import prelu, preluGrad
from gpublas.nn._rbm import rbmContrast, rbmFreeEnergy, rbmLogPartition, rbmProbs, rbmSample
from gpublas.nn._recurrent import RecurrentStack, checkLengths, recurrent, recurrentGrad
from gpublas.nn._resampling import (
    globalAvgPool,
    globalAvgPoolGrad,
    globalMaxPool,
    globalMaxPoolGrad,
    upsample,
    upsampleGrad,
)
from gpublas.nn._rmsnorm import rmsNorm, rmsNormGrad
from gpublas.nn._rotary import rotary, rotaryGrad
from gpublas.nn._tokens import sampleTokens
from gpublas.nn._windows import LARGEST_MAP, checkPad, countWindows

__all__ = [
    "ACTIVATIONS",
    "LARGEST_MAP",
    "KVCache",
    "RecurrentStack",
    "UsedRows",
    "activation",
    "activationGrad",
    "attention",
    "attentionGrad",
    "avgPool",
    "avgPoolGrad",
    "batchNorm",
    "batchNormGrad",
    "checkLengths",
    "checkPad",
    "convolution",
    "convolutionGrad",
    "countBinaryMistakes",
    "countLabels",
    "countMistakes",
    "countWindows",
    "crossEntropy",
    "crossEntropyGrad",
    "ctc",
    "ctcGrad",
    "deconvolution",
    "deconvolutionGrad",
    "dropout",
    "dropoutGrad",
    "embedding",
    "embeddingGrad",
    "globalAvgPool",
    "globalAvgPoolGrad",
    "globalMaxPool",
    "globalMaxPoolGrad",
    "groupNorm",
    "groupNormGrad",
    "instanceNorm",
    "instanceNormGrad",
    "klDivergence",
    "klDivergenceGrad",
    "layerNorm",
    "layerNormGrad",
    "linear",
    "linearGrad",
    "localContrast",
    "localContrastGrad",
    "localResponse",
    "localResponseGrad",
    "maxPool",
    "maxPoolGrad",
    "pad",
    "padGrad",
    "penaltyGrad",
    "pointwiseCost",
    "pointwiseCostGrad",
    "prelu",
    "preluGrad",
    "productOf",
    "productOfGrad",
    "rbmContrast",
    "rbmFreeEnergy",
    "rbmLogPartition",
    "rbmProbs",
    "rbmSample",
    "recurrent",
    "recurrentGrad",
    "rmsNorm",
    "rmsNormGrad",
    "rotary",
    "rotaryGrad",
    "sampleTokens",
    "softmaxGrad",
    "subtractMean",
    "subtractMeanGrad",
    "sumOf",
    "sumOfGrad",
    "totalWeight",
    "upsample",
    "upsampleGrad",
]
