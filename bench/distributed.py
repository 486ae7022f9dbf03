"""`python -m bench.distributed`: one against two single-threaded ranks on the CPU, at a fixed batch for each rank.

The target is 1.6 times the samples a second.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import gpublas
from bench import page
from bench.case import Case, Setup, Step
from bench.cases.mlp import Wrap, mlp
from bench.check import compare, outcome
from bench.launcher import runJob
from bench.libraries import torch
from bench.systems import SYSTEMS
from gpublas.distributed import Group
from layers import DistributedOptimizer

_TITLES = {"gpublas": "gpublas, recorded, on MPI", "torch": "PyTorch, DistributedDataParallel on gloo"}
_ONE_THREAD = dict.fromkeys(("GPUBLAS_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_WARM_UP_STEPS = 5
_BLOCK_STEPS = 10  # timed together, so that waiting for a slower rank counts
_JOB_SECONDS = 600


def _caseFor(ranks: int, tiny: bool) -> Case:
    return mlp("mlp", (6, 8, 5, 3), 4 * ranks) if tiny else mlp("mlp-wide", (1024, 1024, 1024, 10), 256 * ranks)


@contextmanager
def _joined(name: str, group: Group, folder: str) -> Iterator[Wrap]:
    """One rank runs the plain step, so the baseline pays nothing for being distributed."""
    if group.size == 1:
        yield lambda plain: plain
    elif name != "torch":
        yield partial(DistributedOptimizer, group=group)
    else:
        store = torch.distributed.FileStore(str(Path(folder, "store")), group.size)
        torch.distributed.init_process_group("gloo", store=store, rank=group.rank, world_size=group.size)
        yield partial(torch.nn.parallel.DistributedDataParallel, gradient_as_bucket_view=True)
        torch.distributed.destroy_process_group()


def _blockSeconds(step: Step, group: Group) -> float:
    group.barrier()
    start = time.perf_counter()
    for _ in range(_BLOCK_STEPS):
        step.run()
    group.barrier()
    return (time.perf_counter() - start) / _BLOCK_STEPS


def _runRank(name: str, folder: str, blocks: int, tiny: bool) -> None:
    """Checks the ranks' mean error against float64 NumPy on the whole batch, then prints the seconds of each block."""
    group = gpublas.distributed.init()
    case, system = _caseFor(group.size, tiny), SYSTEMS[name]("cpu")
    side = getattr(case, name)
    inputs = list(case.inputs())
    own = [np.ascontiguousarray(np.split(x, group.size, 1)[group.rank]) for x in inputs[:2]] + inputs[2:]

    with _joined(name, group, folder) as wrap:
        step = system.build(replace(case, **{name: Setup(partial(side.build, wrap=wrap))}), own)  # type: ignore[arg-type]
        error = group.allReduce(gpublas.gpuarray.to_gpu(system.results(case, step, own))).get() / group.size
        if group.rank == 0:
            compare(list(error), outcome(SYSTEMS["reference"]("cpu"), case)[1], case.tolerance)
        for _ in range(_WARM_UP_STEPS):
            step.run()
        seconds = [_blockSeconds(step, group) for _ in range(blocks)]
    if group.rank == 0:
        print(json.dumps(seconds))


def _measure(name: str, ranks: int, arguments: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "bench.distributed", *arguments, "--as-rank", name, folder]
        done = runJob(ranks, command, _JOB_SECONDS, GPUBLAS_DEVICE="cpu", **_ONE_THREAD)
    if done.returncode:
        sys.exit(f"{name} failed on {ranks} ranks:\n{done.stdout}{done.stderr}")
    return list(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.distributed", description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=_TITLES, default=list(_TITLES))
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="jobs of each kind")
    parser.add_argument("--blocks", type=int, choices=range(1, 1000), default=10, metavar="N", help="of 10 steps a job")
    parser.add_argument("--tiny", action="store_true", help="a tiny network, to see that it runs")
    parser.add_argument("--as-rank", nargs=2, help=argparse.SUPPRESS)
    page.addOption(parser)
    options = parser.parse_args()
    if options.as_rank:
        _runRank(options.as_rank[0], options.as_rank[1], options.blocks, options.tiny)
        return

    times: dict[tuple[str, int], list[float]] = {(name, ranks): [] for name in options.systems for ranks in (1, 2)}
    for _ in range(options.rounds):  # interleaved, so that a slow spell falls on all alike
        for (name, ranks), seconds in times.items():
            seconds += _measure(name, ranks, sys.argv[1:])

    lines = [f"{_caseFor(1, options.tiny).name} for each rank. Median ms a step (least to most).\n"]
    lines += ["| System | 1 rank | 2 ranks | Samples a second, 2 over 1 |", "|---|---|---|---|"]
    for name in options.systems:
        one, two = times[name, 1], times[name, 2]
        cells = [f"{statistics.median(t) * 1e3:.2f} ({min(t) * 1e3:.2f} to {max(t) * 1e3:.2f})" for t in (one, two)]
        gain = 2 * statistics.median(one) / statistics.median(two)
        lines.append(f"| {_TITLES[name]} | {' | '.join(cells)} | {gain:.2f}× |")
    page.show("distributed", "\n".join(lines), "cpu", 1, options.publish)


if __name__ == "__main__":
    main()
