"""Time to accuracy on Fashion-MNIST: the models of examples/fashion.py, in gpublas and in PyTorch.

Each run has a process of its own. Both libraries start from the same weights, with the same optimizer and schedule,
and take their batches from the host. Only training is timed, and the test accuracy is read after each epoch.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import gpublas
from bench import page
from bench.cases.convnet import torchTwin
from bench.libraries import F, torch
from bench.processes import environment
from gpublas._backends.cpu.cores import usableCores

fashion: Any = import_module("examples.fashion")

GOALS = {"mlp": 0.88, "convnet": 0.91}
_LIBRARIES = ("gpublas", "torch")

Progress = Sequence[Sequence[float]]  # seconds and accuracy, after each epoch


def _trainInTorch(name: str, training: Any, test: Any, epochs: int, device: str) -> Iterator[tuple[float, float]]:
    gpublas.setDevice("cpu")  # it only draws the first weights
    gpublas.random.seed(0)
    net = torchTwin(fashion.NETWORKS[name]()).to(device)
    torch.manual_seed(0)
    (x, y), (testX, testY) = (map(torch.from_numpy, part) for part in (training, test))
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=fashion.DECAY, fused=True)
    schedule, step, seconds = fashion.scheduleFor(len(x), epochs), 0, 0.0
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in torch.randperm(len(x)).split(fashion.BATCH):
            optimizer.param_groups[0]["lr"], step = schedule(step), step + 1
            optimizer.zero_grad()
            error = F.cross_entropy(net(x[batch].to(device)), y[batch].to(device))
            error.backward()
            optimizer.step()
        error.item()  # waits for the device
        seconds += time.perf_counter() - start
        with torch.no_grad():
            answers = torch.cat([net(images.to(device)).argmax(1).cpu() for images in testX.split(128)])
        yield seconds, (answers == testY).double().mean().item()


def _work(library: str, name: str, args: argparse.Namespace) -> Progress:
    training, test = (fashion.load(args.data, part, args.limit) for part in ("train", "t10k"))
    job = (name, training, test, fashion.EPOCHS[name])
    return list(fashion.train(*job) if library == "gpublas" else _trainInTorch(*job, args.device))


def tableRow(name: str, library: str, progress: Progress) -> str:
    goal = GOALS[name]
    reached = (f"{seconds:.1f} s, epoch {i}" for i, (seconds, accuracy) in enumerate(progress, 1) if accuracy >= goal)
    seconds, accuracy = progress[-1]
    return f"| {name} | {library} | {goal:.0%} | {next(reached, 'not reached')} | {accuracy:.2%} | {seconds:.1f} s |"


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    parser.add_argument("--data", type=Path, default=fashion.FOLDER, help="the folder with the four IDX files")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=usableCores())
    parser.add_argument("--limit", type=int, help="use only this many images, to see that it works")
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)  # the library and the model, in a child process
    page.addOption(parser)
    args = parser.parse_args(arguments)
    if args.threads < 1 or (args.limit is not None and args.limit < 1):
        parser.error("--threads and --limit must be at least 1")
    if args.work:
        print(json.dumps(_work(args.work[0], args.work[1], args)))
        return 0

    lines = ["| Model | Library | Goal | Reached after | Final accuracy | Whole run |", "|---|---|---|---|---|---|"]
    for name in GOALS:
        for library in _LIBRARIES:
            command = [sys.executable, "-m", "bench.accuracy", *arguments, "--work", library, name]
            done = subprocess.run(command, env=environment(args.device, args.threads), stdout=subprocess.PIPE)
            if done.returncode:
                return done.returncode
            lines.append(tableRow(name, library, json.loads(done.stdout)))
    page.show("accuracy", "\n".join(lines), args.device, args.threads, args.publish)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
