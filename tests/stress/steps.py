"""Seeded random steps to record: Composites that train or infer, and programs of operations that write in place.

Each has `run`, the function to record; `arguments(call)`; and `state()`, the arrays beside its results that must agree.
"""

import operator
from contextlib import nullcontext, suppress
from random import Random

import numpy as np

import gpublas
import layers
from gpublas import Blas, bfloat16, gpuarray, hooks, nn, random
from tests.maths.draws import Draws
from tests.support import LAYOUTS, laidOut, sample

FLOATS = [np.float32] * 4 + [np.float64, np.float16, bfloat16]


def upload(shape, dtype, seed, scale=1):
    return gpuarray.to_gpu((sample(shape, np.float64, seed) * scale).astype(dtype))


def swapped(x):
    return gpublas.swapaxes(x, -1, -2)


# From two arrays of one shape to a third.
OPERATIONS = [
    operator.add,
    operator.add,
    operator.sub,
    lambda x, y: x * gpublas.sigmoid(y),
    lambda x, y: x / (1 + y * y),
    lambda x, y: 0.3 * x - 0.7 * y + 0.1,
    lambda x, y: gpublas.maximum(x, y),
    lambda x, y: gpublas.where(y > 0.1, x, -y),
    lambda x, y: gpublas.tanh(x * y + x),
    lambda x, y: gpublas.exp(-gpublas.abs(x)) + gpublas.sqrt(y * y + 1),
    lambda x, y: x - y.mean(-1, keepdims=True),
    lambda x, y: x + y.max(0),
    lambda x, y: x[::-1] + y[..., ::-1],
    lambda x, y: x + y[..., :1],
    lambda x, y: swapped(swapped(x) * 0.5 + swapped(y)),
    lambda x, y: gpublas.concatenate([x[..., :1], gpublas.tanh(y[..., 1:])], -1),
    lambda x, y: x.astype(np.float16).astype(x.dtype) + y,
    lambda x, y: gpublas.softmax(x @ swapped(y) * 0.1) @ y,
]


def _activation(rng):
    return layers.Activation(rng.choice(["relu", "relu", *nn.ACTIVATIONS]))


def _linear(rng, insize, outsize):
    return layers.Linear(insize, outsize, useBias=rng.random() < 0.8, transpose=rng.random() < 0.3)


def _mlp(rng, size):
    hidden = rng.choice([size, 2 * size, 19])
    return layers.Sequential([_linear(rng, size, hidden), _activation(rng), _linear(rng, hidden, size)])


def _convolution(rng, maps):
    size = rng.choice([1, 3, 3])
    return layers.Conv2D(maps, maps, size, pad="same", groups=rng.choice([1, 1, maps]), useBias=rng.random() < 0.7)


def _halved(rng, maps):
    down = rng.choice([layers.MaxPool2D(), layers.AvgPool2D(), layers.Conv2D(maps, maps, 3, 2, 1)])
    return layers.Sequential([down, _activation(rng), _convolution(rng, maps), layers.Upsample2D()])


# Each keeps the shape, of which it is given the size that it needs: of the last axis, or the number of maps.
ON_ROWS = [
    _mlp,
    _mlp,
    lambda rng, size: _linear(rng, size, size),
    lambda rng, size: _activation(rng),
    lambda rng, size: layers.Dropout(0.2),
    lambda rng, size: rng.choice([layers.LayerNorm, layers.RMSNorm])(size),
]
ON_SEQUENCES = [
    lambda rng, size: layers.TransformerBlock(size, 1, gated=rng.random() < 0.5, causal=rng.random() < 0.5),
    lambda rng, size: layers.RNN(size, size, mode=rng.choice(["lstm", "gru"]), getSequences=True, layout="NTC"),
]
ON_MAPS = [
    _convolution,
    _halved,
    lambda rng, maps: layers.Sequential([_convolution(rng, maps), _activation(rng)]),
    lambda rng, maps: layers.Sequential([_convolution(rng, maps), layers.BatchNorm(maps), _activation(rng)]),
    lambda rng, maps: _activation(rng),
]


class Network(layers.Composite):
    """Every value has the input's shape, and may be used any number of times. So may every layer."""

    def __init__(self, rng, shape, length):
        super().__init__()
        onMaps = len(shape) == 4
        makers = ON_MAPS if onMaps else ON_ROWS + ON_SEQUENCES * (len(shape) == 3)
        self.parts = [rng.choice(makers)(rng, shape[1 if onMaps else -1]) for _ in range(length // 2)]
        self.gain = layers.Variable(upload(shape[-1:], np.float32, 0))
        self.recompute = rng.random() < 0.15
        self._seed, self._length = rng.random(), length

    def forward(self, x):
        rng, values = Random(self._seed), [x]
        for _ in range(self._length):
            x, y, kind = values[-1] if rng.random() < 0.8 else rng.choice(values), rng.choice(values), rng.random()
            if kind < 0.55:
                values.append(rng.choice(self.parts)(x))
            elif kind < 0.65:
                values.append(x * self.gain + y)
            else:
                values.append(rng.choice(OPERATIONS)(x, y))
        return values[-1] + rng.choice(values)


class CompositeStep:
    """A `small` one is in float32 and has few shapes, since each new kernel costs the stand-in a compilation."""

    def __init__(self, seed, small):
        rng = Random(seed)
        random.seed(seed)
        rows, size = (5, 8) if small else (rng.choice([1, 3, 16, 37, 130]), rng.choice([2, 16, 33, 70]))
        maps = 2, rng.choice([3, 16, 20, 30, 30]), rng.choice([2, 10]), rng.choice([4, 18])
        self.shape = rng.choice([(rows, size), (rows, size), (2, rows, size), (2, 3, 2, 4) if small else maps])
        self.dtype = np.float32 if small else rng.choice(FLOATS)
        self.net = Network(rng, self.shape, 4 if small else rng.randrange(3, 10)).calcMode(self.dtype)
        self.cost = layers.CrossEntropy(axis=-1) if rng.random() < 0.5 else layers.MSE()
        self.optimizer = rng.choice([layers.AdamW(0.01, clipNorm=1), layers.MomentumSGD(0.001)]).setupOn(self.net)
        self.trains, self.infers, self.showsOutput = rng.random() < 0.7, rng.random() < 0.7, rng.random() < 0.5
        self.options = {"updGrad": rng.random() < 0.5, **rng.choice([{}, {}, {"scale": 0.5, "momentum": 0.25}])}
        if not self.trains:
            self.net.evalMode()

    def arguments(self, call):
        if isinstance(self.cost, layers.MSE):
            return upload(self.shape, self.dtype, call), upload(self.shape, self.dtype, call + 100)
        labels = sample(self.shape[:-1], np.int32, call) % self.shape[-1]
        return upload(self.shape, self.dtype, call), gpuarray.to_gpu(labels)

    def run(self, x, target):
        if not self.trains:
            with layers.inference() if self.infers else nullcontext():
                return [self.net(x)]
        output = self.net(x)
        grad = self.net.backward(self.cost(output, target, queryError=False), **self.options)
        self.optimizer.update()
        return [output] * self.showsOutput + [grad] * (grad is not None)

    def state(self):
        variables = self.net.vars.values()
        return [self.cost.devErr, self.cost.accumErr, *(x for var in variables for x in (var.data, var.grad))]


# Each writes to its first array, and the other two broadcast to that.
WRITES = [
    lambda out, x, y: operator.iadd(out, x),
    lambda out, x, y: operator.imul(out, gpublas.tanh(x)),
    lambda out, x, y: out.__setitem__(..., x),
    lambda out, x, y: gpublas.subtract(x, y, out=out),
    lambda out, x, y: gpublas.tanh(out, out=out),
    lambda out, x, y: Blas.toVectorAddVector(out, x, -0.5),
    lambda out, x, y: out.fill(0.3),
    lambda out, x, y: random.uniform(out=out),
    lambda out, x, y: out.__setitem__(..., x.sum(0) * 0.1),
]


class ProgramStep:
    """Square matrices and overlapping views of them: some from outside, some arguments, and most temporaries."""

    def __init__(self, seed, small):
        rng = Random(seed)
        random.seed(seed)
        self.seed, self.length = seed, 8 if small else 24
        self.size = size = 6 if small else rng.choice([2, 7, 32, 50, 131])
        self.dtype = np.float32 if small else rng.choice(FLOATS)
        self.outside = upload((size + 1, size), self.dtype, 50)
        weights, bias = upload((size, size), self.dtype, 51, size**-0.5), upload((size,), self.dtype, 52)
        self.weights, self.bias = (hooks.constant(x) if rng.random() < 0.6 else x for x in (weights, bias))

    def arguments(self, call):
        x, y = (upload((self.size, self.size), self.dtype, 2 * call + k) for k in range(2))
        return x, y.T if self.seed % 3 else y

    def run(self, *arguments):
        rng = Random(self.seed)
        arrays = [self.outside[1:], self.outside[:-1], *arguments, arguments[0] * 0.5]
        for _ in range(self.length):
            x, y, kind = arrays[-1] if rng.random() < 0.7 else rng.choice(arrays), rng.choice(arrays), rng.random()
            if kind < 0.1:
                arrays.append(rng.choice([x.T, x[::-1], x[:, ::-1], x[...]]))
            elif kind < 0.35:
                arrays.append(rng.choice(OPERATIONS)(x, y))
            elif kind < 0.45:
                arrays.append(nn.activation(x, rng.choice(nn.ACTIVATIONS)))
            elif kind < 0.7:
                arrays.append(self._product(rng, x, y))
            else:
                rows, columns = (rng.randrange(1, self.size + 1) if rng.random() < 0.3 else self.size for _ in "rc")
                out, x, y = (self._part(rng, each, rows, columns) for each in rng.sample([x, y, arrays[-1]], 3))
                rng.choice(WRITES)(out, x, y)
        return [arrays[-1], *rng.sample(arrays, rng.randrange(3))]

    def _product(self, rng, x, y):
        kind = rng.random()
        if kind < 0.6:
            return nn.linear(x, self.weights, rng.choice([self.bias, None]), transpose=kind < 0.2)
        if kind < 0.8:
            return gpublas.tanh(x) @ y * (1 / self.size)
        return Blas.gemm(x, self.weights, y.copy() if kind < 0.9 else y, alpha=0.5, beta=rng.choice([0, 0.5, 1]))

    def _part(self, rng, x, rows, columns):
        top, left = rng.randrange(self.size - rows + 1), rng.randrange(self.size - columns + 1)
        return x[top : top + rows, left : left + columns]

    def state(self):
        return [self.outside]


UNARY = [
    "abs",
    "negative",
    "tanh",
    "sigmoid",
    "sin",
    "cos",
    "erf",
    "floor",
    "round",
    "sign",
    "square",
    "exp",
    "log1p",
    "sqrt",
    "arctan",
    "isnan",
    "logical_not",
]
BINARY = [
    "add",
    "add",
    "subtract",
    "multiply",
    "multiply",
    "divide",
    "maximum",
    "minimum",
    "less",
    "equal",
    "remainder",
    "hypot",
    "bitwise_xor",
]


class MixtureStep:
    """Arrays of three axes and of any dtype, which broadcast against each other, and may hold infinities or NaN."""

    def __init__(self, seed, small):
        rng = Random(seed)
        random.seed(seed)
        self.seed, self.length = seed, 6 if small else 30
        self.shape = (2, 3, 4) if small else tuple(rng.choice([1, 2, 3, 8, 17, 40, 67]) for _ in range(3))
        self.dtypes = [np.float32, np.int32] if small else [*FLOATS, np.int32, np.int64, np.uint8, np.int16, np.bool_]
        self.outside = upload(self.shape, np.float32, 50)

    def arguments(self, call):
        rng, draws = Random(self.seed), Draws(f"{self.seed} {call}", "cpu")
        shapes = [self.shape, self.shape, *(tuple(rng.choice([1, size]) for size in self.shape) for _ in range(2))]
        values = [draws.values(shape, np.dtype(rng.choice(self.dtypes)), special=0.01) for shape in shapes]
        return [laidOut(host, rng.choice(["dense", "dense", *LAYOUTS])) for host in values]

    def run(self, *arguments):
        rng, arrays = Random(self.seed), [self.outside, *arguments]
        for _ in range(self.length):
            x, y = arrays[-1] if rng.random() < 0.6 else rng.choice(arrays), rng.choice(arrays)
            with suppress(TypeError, ValueError):  # these dtypes or shapes do not go together
                arrays.append(self._next(rng, x, y, rng.choice(arrays)))
        return arrays[-3:] + rng.sample(arrays, 2)

    def _next(self, rng, x, y, z):
        kind, axis = rng.random(), rng.randrange(3)
        if kind < 0.2:
            return getattr(gpublas, rng.choice(UNARY))(x)
        if kind < 0.6:
            out = rng.choice([None, None, None, x, z, gpublas.flip(z, axis)])
            return getattr(gpublas, rng.choice(BINARY))(x, rng.choice([y, y, y, 3, 0.37]), out=out)
        if kind < 0.7:
            return x.astype(rng.choice(self.dtypes))
        if kind < 0.8:
            return rng.choice([gpublas.sum, gpublas.mean, gpublas.max, gpublas.argmax])(x, axis, keepdims=True)
        return rng.choice(
            [
                lambda: gpublas.where(z > 0, x, y),
                lambda: gpublas.where(gpublas.isfinite(x), x, 1),
                lambda: gpublas.flip(x, axis),
                lambda: gpublas.roll(x, 1, axis),
                lambda: gpublas.cumsum(x, axis),
                lambda: nn.dropout(x, 0.3),
                lambda: x + random.normal(size=x.shape),
                lambda: x + gpuarray.arange(x.shape[-1]),
                lambda: x @ gpublas.tanh(swapped(y) @ z.astype(y.dtype)).astype(x.dtype),
                lambda: (x.copy().reshape(-1) * 2).reshape(x.shape),
            ]
        )()

    def state(self):
        return [self.outside]


class MapsStep:
    """Convolutions, some with constant weights, among the sums and rectifiers that may be done inside them."""

    def __init__(self, seed, small):
        rng = Random(seed)
        self.seed, self.length = seed, 5 if small else 14
        maps, self.groups = (2, 1) if small else rng.choice([(3, 1), (16, 1), (32, 1), (40, 1), (32, 2), (16, 16)])
        self.shape = (
            (1, maps, 3, 4) if small else (rng.choice([1, 2]), maps, rng.choice([1, 7, 16]), rng.choice([5, 16]))
        )
        self.dtype = np.dtype(np.float32 if small else rng.choice(FLOATS))
        shapes = [(maps, maps // self.groups, size, size) for size in (1, 3, 3)]
        weights = [upload(shape, self.dtype, k, np.prod(shape[1:]) ** -0.5) for k, shape in enumerate(shapes)]
        self.weights = [hooks.constant(x) if rng.random() < 0.6 else x for x in weights]
        self.bias, self.outside = upload((maps,), self.dtype, 4), upload(self.shape, self.dtype, 5)

    def arguments(self, call):
        x, y = (sample(self.shape, self.dtype, 2 * call + k) for k in range(2))
        y.flat[:3] = -0.0, -np.inf, np.nan
        return gpuarray.to_gpu(x), gpuarray.to_gpu(y)

    def run(self, x, special):
        rng, arrays = Random(self.seed), [self.outside, x]
        for _ in range(self.length):
            x, y, kind = arrays[-1] if rng.random() < 0.8 else rng.choice(arrays), rng.choice(arrays), rng.random()
            if kind < 0.4:
                W, convolve = rng.choice(self.weights), rng.choice([nn.convolution] * 3 + [nn.deconvolution])
                arrays.append(convolve(x, W, rng.choice([self.bias, None]), pad=W.shape[-1] // 2, groups=self.groups))
            elif kind < 0.65:
                arrays.append(nn.activation(x, "relu"))
            elif kind < 0.75:
                arrays.append(nn.sumOf(rng.sample([x, y], 2)))
            else:
                y = rng.choice([y, y, y, y[::-1], y[..., :1], 0.5])
                arrays.append(gpublas.add(x, y, out=rng.choice([None, None, x, rng.choice(arrays)])))
        ending = nn.convolution(arrays[-1], self.weights[1], pad=1, groups=self.groups) + special
        return [nn.activation(ending, "relu"), *rng.sample(arrays, rng.randrange(3))]

    def state(self):
        return [self.outside]
