"""The speed that the project aims for. A target judges one row, from figures of the same run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from bench.results import Row

_BF16 = "avx512_bf16"


class Target(NamedTuple):
    device: str
    text: str
    met: Callable[["Row"], bool | None]  # None where a figure is missing
    mode: str = ""  # of a step's rows: "" for the recorded one, "eager" or "busy"


def faster(device: str, factor: float, *peers: str, mode: str = "") -> Target:
    """At least `factor` times the speed of each of the peers."""

    def met(row: "Row") -> bool | None:
        ratios = [row.ratios[peer] for peer in peers if peer in row.ratios]
        if any(ratio < factor for ratio in ratios):
            return False
        return True if len(ratios) == len(peers) else None

    return Target(device, f"≥ {factor:g}× {peers[0] if len(peers) == 1 else 'best of ' + ', '.join(peers)}", met, mode)


def overBest(factor: float, *needed: str) -> Target:
    """On the CPU, at least `factor` times the speed of every peer that ran. It is met only if the `needed` ones did."""
    return Target("cpu", f"≥ {factor:g}× the best", lambda row: faster("cpu", factor, *needed, *row.ratios).met(row))


def inBfloat16(target: Target) -> Target:
    """A target that is judged only on a processor that multiplies in bfloat16."""
    facts = Path("/proc/cpuinfo")
    return target._replace(met=lambda row: target.met(row) if facts.exists() and _BF16 in facts.read_text() else None)


def ofCeiling(device: str, share: float) -> Target:
    def met(row: "Row") -> bool | None:
        return None if row.share is None or row.isFaulty else row.share >= share

    return Target(device, f"≥ {share:.0%} of the ceiling", met)


def streaming(large: bool, onCpu: bool = False) -> list[Target]:
    """The targets of a memory-bound kernel, which hold for data that is too `large` for the caches."""
    return [ofCeiling("cuda", 0.85), *[ofCeiling("cpu", 0.8)] * onCpu] if large else []


def wholeStep(factor: float, *onGpu: Target, peers: Sequence[str] = ("torch", "torch.compile", "jax")) -> list[Target]:
    return [
        overBest(factor, *peers),
        faster("cpu", 1, "torch", mode="eager"),
        Target("cpu", "≤ 3× its quiet time", lambda row: row.slowdown is not None and row.slowdown <= 3, "busy"),
        *onGpu,
    ]


LAUNCH_BOUND = (faster("cuda", 5, "torch"), faster("cuda", 1, "torch.graph"))
