"""Time to a held-out loss: the character-level GPT of examples/gpt.py, in gpublas and in PyTorch.

Each run has a process of its own. All start from the same weights, with the same optimizer and schedule, and take the
same batches from the host. Only training is timed, and the time that torch.compile takes to compile is left out.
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
from bench.libraries import F, compiled, torch
from bench.processes import environment
from bench.torchmodels import Twin
from gpublas._backends.cpu.cores import usableCores

sys.path.append(str(Path(__file__).parents[1] / "examples"))  # where the example finds its neighbours
gpt: Any = import_module("gpt")

STEPS, GOAL = 500, 2.0
_EVERY = 50  # steps between two readings of the held-out loss
_LIBRARIES = ("gpublas", "torch", "torch.compile")

Progress = Sequence[Sequence[float]]  # steps, seconds and held-out loss, after each stretch


def _trainInTorch(ours: Any, batches: Any, heldOut: Any, device: str, compiles: bool) -> Iterator[Sequence[float]]:
    twin = Twin(device)
    net = twin.gpt(ours)
    decayed, others = ([p for p in twin.parameters if (p.ndim > 1) == kind] for kind in (True, False))
    groups = [{"params": decayed, "weight_decay": gpt.DECAY}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=gpt.BETAS, fused=True)

    def lossOn(windows: Any) -> Any:
        return F.cross_entropy(net(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())

    errorOf = compiled(lossOn) if compiles else lossOn
    if compiles:
        errorOf(torch.tensor(batches[0], device=device)).backward()
    schedule, step, seconds = gpt.scheduleFor(len(batches)), 0, 0.0
    for first in range(0, len(batches), _EVERY):
        start = time.perf_counter()
        for batch in torch.from_numpy(batches[first : first + _EVERY]).to(device):
            for group in optimizer.param_groups:
                group["lr"] = schedule(step)
            optimizer.zero_grad()
            error = errorOf(batch)
            error.backward()
            torch.nn.utils.clip_grad_norm_(twin.parameters, gpt.CLIP, foreach=True)
            optimizer.step()
            step += 1
        error.item()  # waits for the device
        seconds += time.perf_counter() - start
        with torch.no_grad():
            parts = torch.tensor(heldOut, device=device).split(gpt.BATCH)
            loss = sum(lossOn(part).item() * len(part) for part in parts) / len(heldOut)
        yield step, seconds, loss


def _work(library: str, args: argparse.Namespace) -> Progress:
    alphabet, batches, heldOut = gpt.windowsOf(gpt.textOf(args.text, "utf-8"), args.steps)
    if library == "gpublas":
        return list(gpt.train(gpt.network(alphabet), batches, heldOut, _EVERY))
    gpublas.setDevice("cpu")  # it only draws the first weights
    return list(_trainInTorch(gpt.network(alphabet), batches, heldOut, args.device, library == "torch.compile"))


def tableRow(library: str, goal: float, progress: Progress) -> str:
    reached = (f"{seconds:.1f} s, step {step}" for step, seconds, loss in progress if loss <= goal)
    _, seconds, loss = progress[-1]
    return f"| {library} | {goal:g} | {next(reached, 'not reached')} | {loss:.3f} | {seconds:.1f} s |"


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gptloss", description=__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file in place of the Python language reference")
    parser.add_argument("--goal", type=float, default=GOAL, help=f"in nats for each character (default: {GOAL})")
    parser.add_argument("--steps", type=int, default=STEPS, help=f"of the whole run (default: {STEPS})")
    parser.add_argument("--libraries", nargs="+", choices=_LIBRARIES, default=_LIBRARIES)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=usableCores())
    parser.add_argument("--work", help=argparse.SUPPRESS)  # the library, in a child process
    page.addOption(parser)
    args = parser.parse_args(arguments)
    if args.threads < 1 or args.steps < 1:
        parser.error("--threads and --steps must be at least 1")
    if args.work:
        print(json.dumps(_work(args.work, args)))
        return 0

    lines = ["| Library | Goal | Reached after | Final loss | Whole run |", "|---|---|---|---|---|"]
    for library in args.libraries:
        command = [sys.executable, "-m", "bench.gptloss", *arguments, "--work", library]
        done = subprocess.run(command, env=environment(args.device, args.threads), stdout=subprocess.PIPE)
        if done.returncode:
            return done.returncode
        lines.append(tableRow(library, args.goal, json.loads(done.stdout)))
    page.show("gptloss", "\n".join(lines), args.device, args.threads, args.publish)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
