"""Peak memory on the CPU, beside PyTorch's: how far the resident size grows once the model and the data are made.

Each figure has a process of its own. It needs Linux.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpublas
from bench import page
from bench.case import Array, Shape, normal
from bench.cases.convnet import torchTwin
from bench.check import WrongResult, compare
from bench.libraries import F, torch
from bench.processes import environment, forMeasuringMemory
from bench.tables import table
from gpublas import gpuarray
from gpublas._backends.cpu.cores import usableCores
from layers import MSE, RNN, SGD, Activation, Conv2D, Linear, Predictor, Sequential, Trainer, inference

Batches = Sequence[tuple[Array, Array]]
Work = Callable[[], float]  # returns a figure of its last result, on which the ways of one table must agree

_RATE = 0.01
_EPOCHS, _BATCHES = 2, 3  # enough for Trainer to make all of its recordings
_MODELS = {
    "mlp": "40 Linear layers of 256, batch 8,192",
    "convnet": "16 convolutions of 3×3 on 32×32×64×64",
    "lstm": "An LSTM 64→128 of two layers, batch 32, on 16 lengths in turn",
}


def _made(model: str, tiny: bool) -> tuple[Any, Batches]:
    """Each layer of the first two is followed by a ReLU."""
    gpublas.random.seed(0)
    if model == "lstm":
        lengths = [2, 3] if tiny else np.random.default_rng(0).permutation(range(35, 51)).tolist()
        return RNN(64, 128, 2, "lstm"), [(normal((T, 32, 64), 0), normal((32, 128), 1)) for T in lengths] * 2
    layer: Callable[[], Any]
    shape: Shape
    if model == "mlp":
        depth, layer, shape = 40, partial(Linear, 256, 256), (2 if tiny else 8192, 256)
    else:
        depth, layer, shape = 16, partial(Conv2D, 32, 32, 3, pad=1), (32, 32, 2, 2) if tiny else (32, 32, 64, 64)
    net = Sequential([part for _ in range(1 if tiny else depth) for part in (layer(), Activation("relu"))])
    return net, [(normal(shape, 0).copy(), normal(shape, 1).copy())] * _BATCHES


def _served(forward: Callable[[Array], Array], batches: Batches) -> Work:
    return lambda: [float(forward(gpuarray.to_gpu(x)).mean()) for x, _ in batches][-1]


def _eagerly(net: Any, batches: Batches) -> Work:
    def forward(x: Array) -> Array:
        with inference():
            return net(x)

    return _served(forward, batches)


def _byHand(net: Any, batches: Batches) -> Work:
    cost, optimizer = MSE(), SGD(_RATE).setupOn(net)

    def work() -> float:
        for _ in range(_EPOCHS):
            cost.resetAccumulator()
            for x, y in batches:
                net.backward(cost(net(gpuarray.to_gpu(x)), gpuarray.to_gpu(y), queryError=False), updGrad=False)
                optimizer.update()
        return cost.getMeanError()

    return work


def _byTrainer(net: Any, batches: Batches, **options: Any) -> Work:
    trainer = Trainer(net, MSE(), SGD(_RATE).setupOn(net), progress=False, **options)
    return lambda: trainer.train(batches, _EPOCHS)[-1]


def _twin(net: Any) -> Any:
    if not isinstance(net, RNN):
        return torchTwin(net)
    twin = torch.nn.LSTM(net.insize, net.hsize, len(net.params))
    views = [[part[kind + gate].get() for gate in "ifco"] for part in net.params for kind in ("w", "r", "bw", "br")]
    twin.load_state_dict(dict(zip(twin.state_dict(), map(torch.from_numpy, map(np.concatenate, views)), strict=True)))
    twin.register_forward_hook(lambda _, inputs, outputs: outputs[0][-1])
    return twin


def _torchInference(net: Any, batches: Batches) -> Work:
    twin = torch.inference_mode()(_twin(net).forward)
    return lambda: [twin(torch.from_numpy(x)).mean().item() for x, _ in batches][-1]


def _torchTraining(net: Any, batches: Batches) -> Work:
    twin = _twin(net)
    optimizer = torch.optim.SGD(twin.parameters(), _RATE)

    def step(x: Array, y: Array) -> float:
        optimizer.zero_grad()
        error = F.mse_loss(twin(torch.tensor(x)), torch.tensor(y)) / 2
        error.backward()
        optimizer.step()
        return float(error.item())

    return lambda: [float(np.mean([step(*batch) for batch in batches])) for _ in range(_EPOCHS)][-1]


# For each table, its ways by their titles; and its targets, as a way's most memory in multiples of another's.
_WAYS: dict[str, dict[str, Callable[[Any, Batches], Work]]] = {
    "Inference": {
        "`inference()`": _eagerly,
        "`Predictor`": lambda net, batches: _served(Predictor(net), batches),
        "PyTorch": _torchInference,
    },
    "Training": {
        "Eager": _byHand,
        "Trainer": _byTrainer,
        "`keepResults=False`": partial(_byTrainer, keepResults=False),
        "PyTorch": _torchTraining,
    },
}
_TARGETS = {"`inference()`": (1.5, "PyTorch"), "Trainer": (1, "Eager"), "`keepResults=False`": (1, "PyTorch")}


def _resident(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _work(kind: str, model: str, way: str, tiny: bool) -> tuple[float, float]:
    work = _WAYS[kind][way](*_made(model, tiny))
    gpublas.memPool.freeHeld()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    before = _resident("VmRSS")
    return work(), _resident("VmHWM") - before


def cellsOf(sizes: dict[str, float], judged: bool) -> Iterator[str]:
    for way, size in sizes.items():
        factor, other = _TARGETS.get(way, (0, ""))
        missed = judged and other in sizes and size > factor * sizes[other]
        yield f"{size:,.0f}" + ", **missed**" * missed


def _row(kind: str, model: str, ways: Sequence[str], options: argparse.Namespace) -> list[str]:
    variables, results, sizes = forMeasuringMemory(environment("cpu", options.threads)), {}, {}
    for way in ways:
        command = [sys.executable, "-m", "bench.memory", *["--tiny"] * options.tiny, "--work", kind, model, way]
        results[way], sizes[way] = json.loads(subprocess.check_output(command, env=variables, cwd=page.ROOT))
        try:
            compare([results[way]], [results[ways[0]]], 1e-3)
        except WrongResult:
            sys.exit(f"{kind} of {model} gave results that differ: {results}")
    return [_MODELS[model], *cellsOf(sizes, judged=model != "lstm")]


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.memory", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=list(_MODELS))
    parser.add_argument("--alone", action="store_true", help="without PyTorch")
    parser.add_argument("--threads", type=int, choices=range(1, 1025), default=usableCores(), metavar="N")
    parser.add_argument("--tiny", action="store_true", help="tiny models, to see that it runs")
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)  # the table, the model and the way, in a child
    page.addOption(parser)
    options = parser.parse_args(arguments)
    if not Path("/proc/self/clear_refs").exists():
        parser.error("it reads the resident size from Linux's /proc")
    if options.work:
        print(json.dumps(_work(options.work[0], options.work[1], options.work[2], options.tiny)))
        return 0

    tables = []
    for kind, known in _WAYS.items():
        ways = [way for way in known if not (options.alone and way == "PyTorch")]
        if models := [model for model in options.models if (kind, model) != ("Inference", "lstm")]:
            tables.append(table([f"{kind}, in MiB", *ways], (_row(kind, model, ways, options) for model in models)))
    page.show("memory", "\n\n".join(tables), "cpu", options.threads, options.publish)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
