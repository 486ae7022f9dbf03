"""Restricted Boltzmann machines: binary units v and h, with p(v, h) = exp(v·W·h + b·v + c·h) / Z.

W is (vsize, hsize), and either bias may be None. `_rbmunits` launches the kernels.
"""

from gpublas import Blas
from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.launch import planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes, checkRank
from gpublas._ops.copying import copyInto
from gpublas.nn._checks import Writes, checkFactors, checkFit, toCount, wrongShape
from gpublas.nn._linear import outputShape
from gpublas.nn._rbmunits import Marginal, Side, sumContrast

_EXACT_BY_DEFAULT = 20  # units on the smaller side
_EXACT_AT_MOST = 40


@operation
def rbmProbs(x: GPUArray, W: GPUArray, bias: GPUArray | None = None) -> GPUArray:
    """Returns sigmoid(x·W + bias) for a batch of rows x: the probability that each unit of an RBM's other side is 1.

    Pass W (vsize, hsize) and the hidden bias for the hidden units, or `W.T` and the visible bias for the visible ones.
    Its gradient is `linearGrad` of the sigmoid's `activationGrad`.
    """
    _checkSide("rbmProbs", x, W, bias)
    side = Side(W, bias)
    return side.probabilities(side.drive(x))


@operation
def rbmSample(x: GPUArray, W: GPUArray, bias: GPUArray | None = None) -> GPUArray:
    """Returns zeros and ones, drawn with the probabilities of `rbmProbs` from the default random stream."""
    _checkSide("rbmSample", x, W, bias)
    side = Side(W, bias)
    return side.sample(side.drive(x))


@operation
def rbmContrast(
    v: GPUArray,
    W: GPUArray,
    b: GPUArray | None = None,
    c: GPUArray | None = None,
    k: int = 1,
    *,
    particles: GPUArray | None = None,
    gradW: GPUArray | None = None,
    gradB: GPUArray | None = None,
    gradC: GPUArray | None = None,
    alpha: float = 1,
    beta: float = 0,
) -> None:
    """Estimates an RBM's gradients of Σ log p(v) for a batch v, by contrastive divergence with k Gibbs steps.

    W is (vsize, hsize), b is the visible bias and c the hidden bias. Their gradients go to `gradW`, `gradB` and
    `gradC`. The chains start from v, or else from `particles` (batch, hsize), which are hidden states that it advances
    in place.
    """
    call = "rbmContrast"
    writes = _planContrast(call, v, W, b, c, particles, gradW, gradB, gradC)
    writes.checkApart(particles, gradW, gradB, gradC, v, W, b, c)
    checkFactors(call, alpha, beta)
    k, hidden, visible = toCount(call, "k", k), Side(W, c), Side(W.T, b)

    # The phases are stacked, so that one product [v₀; vₖ]ᵀ·[p₀; −pₖ] writes W's gradient in one pass.
    (vs, v0, vk), (ps, p0, pk) = _stacked(v, W.shape[0]), _stacked(v, W.shape[1])
    hidden.drive(copyInto(call, v0, v), p0)
    h = hidden.sample(p0, pk) if particles is None else particles
    hidden.probabilities(p0)
    for step in range(k):
        hidden.drive(visible.sample(visible.drive(h, vk)), pk)
        if particles is not None or step < k - 1:
            hidden.sample(pk, h)
    hidden.probabilities(pk, sign=-1)

    if gradW is not None:
        Blas.gemm(vs, ps, gradW, transpA=True, alpha=alpha, beta=beta)
    if gradC is not None:
        Blas.sumOnMatrix(ps, gradC, alpha=alpha, beta=beta)
    if gradB is not None:
        sumContrast(gradB, v0, vk, beta, alpha)


@operation
def rbmFreeEnergy(v: GPUArray, W: GPUArray, b: GPUArray | None = None, c: GPUArray | None = None) -> GPUArray:
    """Returns an RBM's free energy for each row of v: F(v) = −b·v − Σ softPlus(v·W + c). Half types give float32."""
    _planContrast("rbmFreeEnergy", v, W, b, c, None, None, None, None)
    return Marginal(W, b, c).freeEnergy(v)


@operation
def rbmLogPartition(
    W: GPUArray,
    b: GPUArray | None = None,
    c: GPUArray | None = None,
    *,
    exact: bool | None = None,
    chains: int = 100,
    steps: int = 10_000,
) -> float:
    """Returns log Z, the logarithm of an RBM's partition function, as a float. It waits for the device.

    It is exact if there are at most 20 visible or 20 hidden units. Otherwise it is estimated by annealed importance
    sampling, which takes `chains` chains through `steps` temperatures. `exact=True` or `False` chooses the method.
    """
    call = "rbmLogPartition"
    vsize, hsize = _checkMachine(call, W, b, c)
    chains, steps, units = toCount(call, "chains", chains), toCount(call, "steps", steps), min(vsize, hsize)
    if exact and units > _EXACT_AT_MOST:
        raise ValueError(
            f"{call}: an exact logPartition would sum over 2**{units} states, "
            f"needs a side of at most {_EXACT_AT_MOST} units; leave out exact=True"
        )
    marginal = Marginal(W, b, c) if vsize == units else Marginal(W.T, c, b)
    enumerates = units <= _EXACT_BY_DEFAULT if exact is None else exact
    return marginal.enumerated() if enumerates else marginal.annealed(chains, steps)


def _stacked(v: GPUArray, units: int) -> tuple[GPUArray, GPUArray, GPUArray]:
    """A new array with twice v's rows, and its two halves."""
    batch = v.shape[0]
    whole, half = allocate(v._layout.fresh((2 * batch, units))), v._layout.fresh((batch, units))
    return whole, viewOf(whole, half), viewOf(whole, half, half.nbytes)


@planner
def _checkSide(call: str, x: Layout, W: Layout, bias: Layout | None) -> bool:
    checkRank(call, 2, x=x)
    checkFit(call, outputShape(call, x, W)[1:], x.dtype, bias=bias)
    return True


@planner
def _checkMachine(call: str, W: Layout, b: Layout | None, c: Layout | None) -> tuple[int, ...]:
    checkDtypes(call, W=W)
    if W.ndim != 2 or not W.size:
        raise wrongShape(call, "W", W, "(vsize, hsize), and not empty")
    checkFit(call, W.shape[:1], W.dtype, b=b)
    checkFit(call, W.shape[1:], W.dtype, c=c)
    return W.shape


@planner
def _planContrast(
    call: str,
    v: Layout,
    W: Layout,
    b: Layout | None,
    c: Layout | None,
    particles: Layout | None,
    gradW: Layout | None,
    gradB: Layout | None,
    gradC: Layout | None,
) -> Writes:
    vsize, hsize = _checkMachine(call, W, b, c)
    checkRank(call, 2, v=v)
    checkFit(call, (v.shape[0], vsize), W.dtype, v=v)
    checkFit(call, (v.shape[0], hsize), W.dtype, particles=particles)
    checkFit(call, W.shape, W.dtype, gradW=gradW)
    checkFit(call, (vsize,), W.dtype, gradB=gradB)
    checkFit(call, (hsize,), W.dtype, gradC=gradC)
    return Writes(call, {"particles": particles, "gradW": gradW, "gradB": gradB, "gradC": gradC}, v=v, W=W, b=b, c=c)
