"""From times to the rows of a report, which is also what the JSON file holds."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from bench.case import Case
from bench.ceilings import BYTES, OPERATIONS
from bench.systems import OURS
from gpublas._files import writeAtomically

MOST_SHARE = 1.1  # nothing beats a ceiling: above this, the case miscounts its work or the ceiling is none
MOST_LOSS, LEAST_ELEMENTS = 1.5, 1 << 16  # no kernel of that size is to take that many times a peer's time
_UNCACHED_BYTES = 1 << 26


@dataclass
class Measurement:
    """What each system gave for a case. `quiet` and `busy` hold seconds a call."""

    case: Case
    quiet: dict[str, float] = field(default_factory=dict)
    busy: dict[str, float] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    ceilings: dict[str, float] = field(default_factory=dict)  # the best of the rounds, by unit
    elements: int = 0  # of the largest input or result


@dataclass
class Row:
    name: str
    group: str
    mode: str
    seconds: float | None  # None if gpublas failed
    peers: dict[str, float]  # their seconds
    megabytes: dict[str, float]
    errors: dict[str, str]
    ratios: dict[str, float] = field(default_factory=dict)  # a peer's time over ours
    rate: float | None = None
    unit: str = ""
    bound: str = ""  # which ceiling: a dtype, "memory" or "cache"
    share: float | None = None  # the rate over that ceiling
    slowdown: float | None = None  # of a busy row, against the quiet one
    targets: dict[str, bool | None] = field(default_factory=dict)
    losesTo: list[str] | None = None  # by more than MOST_LOSS; None where that rule does not apply

    @property
    def title(self) -> str:
        return f"{self.name}, {self.mode}" if self.mode else self.name

    @property
    def isFaulty(self) -> bool:
        return self.share is not None and self.share > MOST_SHARE

    @property
    def best(self) -> tuple[float, str]:
        """The ratio to the fastest peer, and its name."""
        return min((ratio, peer) for peer, ratio in self.ratios.items())


@dataclass
class Report:
    setting: dict[str, str]  # hardware, versions, threads and command
    rows: list[Row]

    def rowsOf(self, *groups: str, mode: str = "") -> list[Row]:
        return [row for row in self.rows if row.group in groups and row.mode == mode]

    def save(self, path: Path) -> None:
        writeAtomically(path, (json.dumps(asdict(self), indent=1) + "\n").encode())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = json.loads(path.read_text())
            return cls(saved["setting"], [Row(**row) for row in saved["rows"]])
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is not a file that --json wrote ({error!r})") from None


def rowsFrom(measured: Measurement, device: str) -> Iterator[Row]:
    case = measured.case
    modes = [("", "gpublas", measured.quiet)]
    modes += [("eager", "gpublas.eager", measured.quiet)] * ("gpublas.eager" in measured.quiet | measured.errors)
    modes += [("busy", "gpublas", measured.busy)] if measured.busy else []
    for mode, ours, times in modes:
        peers = {system: seconds for system, seconds in times.items() if system not in OURS}
        row = Row(case.name, case.group, mode, times.get(ours), peers, measured.megabytes, measured.errors)
        if row.seconds:
            row.ratios = {peer: seconds / row.seconds for peer, seconds in peers.items()}
            row.slowdown = row.seconds / measured.quiet[ours] if mode == "busy" else None
            _rate(row, row.seconds, case, measured.ceilings)
        if case.group == "kernels" and device == "cpu" and measured.elements >= LEAST_ELEMENTS and row.ratios:
            losses = (peer for peer, ratio in row.ratios.items() if ratio * MOST_LOSS < 1)
            row.losesTo = [peer for peer in losses if peer not in case.unlike]
        targets = [target for target in case.targetsOn(device) if target.mode == mode]
        row.targets = {target.text: target.met(row) if row.seconds else False for target in targets}
        yield row


def _rate(row: Row, seconds: float, case: Case, ceilings: dict[str, float]) -> None:
    """Sets the rate of whichever bounds the case: arithmetic or memory."""
    memory = "memory" if case.bytes >= _UNCACHED_BYTES else "cache"
    works = [(case.flops, OPERATIONS, case.dtype), (case.bytes, BYTES, memory)]
    rates = [(float(work) / seconds / 1e9, unit, bound) for work, unit, bound in works if unit in ceilings]
    if shares := [(rate / ceilings[unit], rate, unit, bound) for rate, unit, bound in rates]:
        row.share, row.rate, row.unit, row.bound = max(shares)
