"""A report as Markdown, aligned so that it reads in a terminal too."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from bench.case import GROUPS
from bench.results import LEAST_ELEMENTS, MOST_LOSS, MOST_SHARE, Report, Row
from bench.systems import SYSTEMS

_LEGEND = """\
Times are medians. A peer's column is its time over gpublas's, so above 1× gpublas is faster. The share is the rate over
the ceiling of arithmetic or of memory, whichever is nearer, as timed in the same rounds. Steps are recorded and
optimised, and inference is Predictor's, unless marked eager; in a busy row another process keeps one core busy."""
_VERDICTS = {True: "met", False: "MISSED", None: "not judged"}


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= pair[1]), ("µs", 1e-6))
    return f"{figure(seconds / size)} {unit}"


def figure(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(header: Sequence[str], rows: Iterable[Iterable[str]], aligned: bool = False) -> str:
    lines = [list(header), *map(list, rows)]
    widths = [max(map(len, column)) * aligned for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * max(width, 3) for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def peersOf(rows: Sequence[Row]) -> list[str]:
    return [peer for peer in SYSTEMS if any(peer in row.peers for row in rows)]


def ceilingsOf(report: Report) -> str:
    """The median of each over the rows that it bounds. That of the caches depends on the size, and is left out."""
    rates = defaultdict(list)
    for row in report.rows:
        if row.rate and row.share and row.bound != "cache" and not row.mode:
            rates[row.bound, row.unit].append(row.rate / row.share)
    return ", ".join(f"{bound} {figure(median(each))} {unit}" for (bound, unit), each in sorted(rates.items()))


def faults(report: Report) -> list[str]:
    """Paragraphs on the rows that cannot be trusted, and on the sides that gave no time."""
    faulty = [f"- {row.title}: {row.share:.0%}" for row in report.rows if row.isFaulty]
    failed = [f"- {row.name}, {side}: {why}" for row in report.rowsOf(*GROUPS) for side, why in row.errors.items()]
    lists = {f"Faults of the benchmark, with a share above {MOST_SHARE:.0%}:": faulty}
    lists["Failed, and so not timed:"] = failed
    return [part for title, lines in lists.items() if lines for part in (title, "\n".join(lines))]


def lossCount(report: Report) -> str:
    judged = [row.losesTo for row in report.rows if row.losesTo is not None]
    count = f"{sum(map(bool, judged))} of {len(judged)} kernels of {LEAST_ELEMENTS:,} elements or more"
    return f"{count} take over {MOST_LOSS}× some peer's time." if judged else ""


def markdown(report: Report) -> str:
    setting = report.setting | {"ceilings": ceilingsOf(report) or "none needed"}
    parts = ["\n".join(f"- {name}: {value}" for name, value in setting.items()), _LEGEND]
    for group in GROUPS:
        if rows := [row for row in report.rows if row.group == group]:
            peers = peersOf(rows)
            header = ["Benchmark", "Time", "Rate", "Share", *peers, "Target"]
            parts += [f"### {group.title()}", table(header, (_cells(row, peers) for row in rows), aligned=True)]

    verdicts = [met for row in report.rows for met in row.targets.values()]
    counts = [f"{verdicts.count(met)} {word.lower()}" for met, word in _VERDICTS.items() if met in verdicts]
    parts += [f"Targets: {', '.join(counts)}." * bool(counts), lossCount(report), *faults(report)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _cells(row: Row, peers: Sequence[str]) -> Iterator[str]:
    def memory(system: str) -> str:
        return f", {row.megabytes[system]:.0f} MB" if system in row.megabytes else ""

    yield row.title
    slowdown = f" ({figure(row.slowdown)}× quiet)" if row.slowdown else ""
    yield duration(row.seconds) + memory("gpublas") + slowdown if row.seconds else "failed"
    yield f"{figure(row.rate)} {row.unit}" if row.rate else ""
    yield f"{row.share:.0%}{' FAULT' * row.isFaulty}" if row.share else ""
    for peer in peers:
        yield f"{figure(row.ratios[peer])}×{memory(peer)}" if peer in row.ratios else "failed" * (peer in row.errors)
    verdicts = [f"{text}: {_VERDICTS[met]}" for text, met in row.targets.items()]
    yield "; ".join(verdicts + [f"LOSES to {peer}" for peer in row.losesTo or ()])
