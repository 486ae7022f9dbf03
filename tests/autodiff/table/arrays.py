"""Elementwise functions, operators, reductions, views and copies."""

import copy
import operator
from functools import partial

import numpy as np

import gpublas
from gpublas import GPUArray, MatVec, Utils, gpuarray
from tests.autodiff.case import Case, positive

CASES = []


def case(*args, **options):
    CASES.append(Case(*args, **options))


def into(function, *args, shape=None, **options):
    """The call with an `out`, which held something that needs a gradient."""
    out = gpuarray.zeros(shape or args[0].shape, args[0].dtype) + args[0].sum()
    function(*args, out=out, **options)
    return out


BROADCASTS = [((3, 4), (3, 4)), ((2, 1, 4), (3, 1)), ((), (5,)), ((1, 3), ()), ((0, 3), (3,))]
for name in ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum"):
    function = getattr(gpublas, name)
    make = (lambda shape: positive(*shape)) if name in ("divide", "power") else tuple
    for left, right in BROADCASTS:
        case(name, function, make(left), make(right) if left != right or make is tuple else make(right) * 0.7)
    case(name, lambda x, f=function: [f(x, 0.75), f(np.float32(0.75), x), f(x, 2), f(x, 0.5), f(x, x)], make((5,)))
    case(name, lambda x, y, f=function: into(f, x, y, shape=(2, 3, 4)), make((3, 4)), make((4,)))

for name in ("add", "sub", "mul", "truediv", "pow"):
    inputs = positive(3, 4), positive(4)
    case(f"GPUArray.__{name}__", getattr(operator, name), *inputs)
    case(f"GPUArray.__r{name}__", partial(getattr(operator, name), 1.5), inputs[0])
    case(f"GPUArray.__i{name}__", lambda x, y, name=name: getattr(operator, f"i{name}")(x.copy(), y), *inputs)

for name in ("negative", "abs", "exp", "log", "log1p", "sqrt", "tanh", "sigmoid", "sign", "round"):
    function, x = getattr(gpublas, name), positive(3, 4) if name in ("log", "log1p", "sqrt") else (3, 4)
    case(name, lambda x, f=function: [f(x), into(f, x, shape=(2, 3, 4)), f(y := x.copy(), out=y)], x)
for name in ("neg", "pos", "abs"):
    case(f"GPUArray.__{name}__", getattr(operator, name), (5,))

COMPARISONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
for name, short in COMPARISONS.items():
    case(name, lambda x, y, name=name: x * into(getattr(gpublas, name), x, y), (6,), (6,))
    case(f"GPUArray.__{short}__", lambda x, y, short=short: x * getattr(operator, short)(x, y), (6,), (6,))
for name in ("and", "or", "xor"):
    for method in (f"__{name}__", f"__r{name}__", f"__i{name}__"):
        case(f"GPUArray.{method}", lambda x, method=method: x * getattr(x > 0, method)(x < 1), (6,))
case("GPUArray.__invert__", lambda x: x * ~(x > 0), (6,))
case("isfinite", lambda x: x * gpublas.isfinite(x), (6,))

case("clip", lambda x: [gpublas.clip(x, *b) for b in ((-0.5, 0.5), (None, 0), (0, None), (None, None), (1, 0))], (9,))
case(
    "clip", lambda x, a, b: [gpublas.clip(x, *r) for r in ((a, b), (a, None), (None, b), (a, a))], (5, 6), (6,), (5, 1)
)
case("clip", lambda x, a: [gpublas.clip(x, a, 0.5), gpublas.clip(x, -0.5, a)], (5, 6), (6,))
case(
    "where",
    lambda c, x, y: [gpublas.where(c > 0, x, y), gpublas.where(c, x, 1), gpublas.where(c > 0, 1, y)],
    (3, 4),
    (4,),
    (),
)

for name in ("sum", "mean", "max", "min", "norm"):
    for axis, keepdims in ((None, False), (1, False), ((0, -1), True), ((), False)):
        case(name, partial(getattr(gpublas, name), axis=axis, keepdims=keepdims), (2, 3, 4))
    case(
        name,
        lambda x, name=name: [getattr(gpublas, name)(x[0, 0]), into(getattr(gpublas, name), x, 0, shape=(4,))],
        (3, 4),
    )
    case(f"GPUArray.{name}", operator.methodcaller(name, -1), (3, 4))
case("sum", lambda x: [x.sum(0), x.sum(1)], (0, 3))
case("sum", lambda x: x.sum(0, dtype=np.float64), (3, 4))
for name in ("softmax", "logSoftmax"):
    case(name, lambda x, name=name: [getattr(gpublas, name)(x, axis) for axis in (0, 1, -1)], (2, 3, 4))
for name in ("argmax", "argmin"):
    case(name, lambda x, name=name: x * into(getattr(gpublas, name), x, 0, shape=(4,)), (3, 4))
    case(f"GPUArray.{name}", lambda x, name=name: gpublas.take(x, getattr(x, name)()), (3, 4))
    case(f"MatVec.{name}", lambda x, name=name: gpublas.take(x, getattr(MatVec, name)(x), 0), (3, 4))

for name in ("addVecToMat", "mulVecOnMat"):
    for axis, size in ((0, 2), (1, 3), (-1, 4)):
        case(f"MatVec.{name}", partial(getattr(MatVec, name), axis=axis), (size,), (2, 3, 4))

IDS = np.array([[1, -1, 1], [0, 2, -3]])
for axis in (None, 0, 1, -1):
    case("take", partial(gpublas.take, axis=axis), (3, 5, 4), IDS)
    case("sort", lambda x, axis=axis: [gpublas.sort(x, axis), gpublas.sort(x, axis, descending=True)], (2, 3, 4))
    case("topk", lambda x, axis=axis: [*gpublas.topk(x, 2, axis), gpublas.topk(x, 1, axis, False)[0]], (2, 3, 4))
case(
    "take",
    lambda x, ids: gpublas.take(x, ids.T[::-1], 0),
    (3, 40),
    (np.arange(300).reshape(2, -1) % 3).astype(np.int32),
)
case("take", lambda x: [gpublas.take(x, [2, 2, 0], 1), gpublas.take(x, 1), gpublas.take(x, [], 0)], (2, 3), waits=True)
case("sort", lambda x: gpublas.sort(y := x.copy(), out=y), (3, 4))
case("argsort", lambda x: gpublas.take(x, gpublas.argsort(x)), (6,))
case("topkMask", lambda x: x * gpublas.topkMask(x, 2), (3, 5))

case("Utils.concatenate", lambda *xs: Utils.concatenate([*xs, xs[0]], -2), (2, 1, 3), (2, 0, 3), (2, 4, 3))
case("Utils.concatenate", lambda x: [Utils.concatenate((x * k for k in (2, 3)), 0), Utils.concatenate(x, 0)], (2, 3))
case("Utils.split", lambda x: [*Utils.split(x, (1, 0, 4), 1), Utils.split(x, (1, 1), 0)[1]], (2, 5))
case("Utils.tile", lambda x: [Utils.tile(x, *how) for how in ((2, 0), (3, -1), (1, 1), (0, 1))], (2, 3))
case("Utils.copy", lambda x, y: [Utils.copy(None, x), Utils.copy(y * 2, x)], (2, 3), (2, 3))

case("GPUArray.__getitem__", lambda x: [x[1], x[::-1, 1:3], x[None, ..., ::-2], x[2, 3], x[:0], x[1:][::2].T], (4, 5))
case("GPUArray.__iter__", lambda x: [row * k for k, row in enumerate(x)], (3, 2))
case("GPUArray.transpose", lambda x: [x.transpose(1, 2, 0), x.T, x.T[1:]], (2, 3, 4))
case("GPUArray.reshape", lambda x: [(x + 0).reshape(4, 6).T, (x + 0).reshape(6, 4)[1:, :2]], (2, 3, 4))
case("GPUArray.ravel", lambda x: (x + 0).ravel()[1:-2:3], (3, 4))
case("GPUArray.copy", GPUArray.copy, (3, 4))
case("GPUArray.__copy__", copy.copy, (3, 4))
case("GPUArray.__deepcopy__", copy.deepcopy, (3, 4))
case("GPUArray.astype", lambda x: [x.astype(np.float64), x * x.astype(np.int32).astype(x.dtype)], (3, 4))
case("GPUArray.to", lambda x: x.to(x.device), (3,))
for name in ("to_gpu", "asarray", "from_dlpack"):
    case(f"gpuarray.{name}", getattr(gpuarray, name), (3,))
case("gpuarray.asarray", lambda x: gpuarray.asarray(x, np.float64, copy=True), (3,))
for name in ("empty_like", "zeros_like", "ones_like"):
    case(f"gpuarray.{name}", lambda x, name=name: x + getattr(gpuarray, name)(x).fill(2), (3,))
case("gpuarray.full_like", lambda x: x * gpuarray.full_like(x, 3), (3,))


def overwritten(write):
    def function(x, *others):
        y = x * 2
        write(y, *others)
        return y

    return function


case("GPUArray.__setitem__", overwritten(lambda y, z: y.__setitem__(np.s_[1:, ::-2], z)), (3, 4), (1, 1, 2))
case("GPUArray.__setitem__", overwritten(lambda y: y.__setitem__(np.s_[1:], y[:-1])), (3, 4))
case("GPUArray.__setitem__", overwritten(lambda y: y.__setitem__(0, [1, 2, 3, 4])), (3, 4), waits=True)
case("GPUArray.fill", overwritten(lambda y: y[:, 1].fill(3)), (3, 4))
case("GPUArray.set", overwritten(lambda y: y[1].set(np.ones(4))), (3, 4), waits=True)
case("GPUArray.set", overwritten(lambda y, z: y.set(z)), (3,), (3,), refused="set")
for name in ("uniform", "normal", "bernoulli"):
    draw = overwritten(lambda y, name=name: getattr(gpublas.random.Generator(1), name)(out=y[1]))
    case(f"random.Generator.{name}", draw, (3, 4), waits=True)
    draw = overwritten(lambda y, name=name: (gpublas.random.seed(1), getattr(gpublas.random, name)(out=y[1])))
    case(f"random.{name}", draw, (3, 4), waits=True)

case("GPUArray.get", GPUArray.get, (3,), refused="^get: the array needs a gradient")
case("GPUArray.item", lambda x: x[1].item(), (3,), refused="^item: ")
case("GPUArray.__float__", lambda x: x * float(x.sum()), (3,), refused="^float: ")
case("GPUArray.__array__", lambda x: np.sum([x, x]), (3,), refused="^conversion to NumPy: ")
case("GPUArray.__int__", lambda x: x * int(x.max() * 3), (3,), waits=True)
case("GPUArray.__bool__", lambda x: x * (2 if x.sum() else 3), (3,), waits=True)
case("GPUArray.__contains__", lambda x: x * (2 if 9 in x else 3), (3,), waits=True)
case("GPUArray.__format__", lambda x: x * len(f"{x[0]:+.1f}"), (3,), waits=True)
case("GPUArray.__dlpack__", lambda x: x.__dlpack__(), (3,), refused="__dlpack__")
case("autodiff.stopGradient", lambda x: x + (x > gpublas.autodiff.stopGradient(x[:1]) + 0.01), (3,))

NOT_OPERATIONS = {
    "takes no array": """
        DeviceError RecordError GPUArray getDevice setDevice setTF32 synchronize memPool.* profile profile().*
        record().reset record().__get__ random.Generator random.Generator.seed random.seed gpuarray.arange
        gpuarray.empty gpuarray.full gpuarray.ones gpuarray.zeros ElementwiseKernel RawKernel ReductionKernel
        record().freeArena onnx.export
    """,
    "gives nothing that depends on the values": "GPUArray.__len__ GPUArray.__dlpack_device__",
    "is machinery": "autodiff.* hooks.*",
    "is in test_refusals.py": """
        record record().__call__ ElementwiseKernel.__call__ RawKernel.__call__ ReductionKernel.__call__ cudamat.*
        distributed.*
    """,
}
