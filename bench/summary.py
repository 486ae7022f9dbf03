"""A report as the short tables of docs/performance.md and of the README."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from bench import page
from bench.results import Report, Row
from bench.systems import OURS, SYSTEMS
from bench.tables import ceilingsOf, duration, faults, figure, lossCount, peersOf, table

CHART = "docs/steps.png"

_TITLES = {"numpy": "NumPy", "torch": "PyTorch", "torch.onednn": "oneDNN", "jax": "JAX", "openvino": "OpenVINO"}
_VERDICTS = {True: "met", False: "**missed**", None: "not judged"}
_HEADLINES = {
    "mlp": "Training an MLP 784-256-256-10, batch 64",
    "lstm": "Both passes of an LSTM 128→256, 64 steps, batch 32",
    "gpt-small": "Training a GPT of 4 layers, 128 wide, on 12×64 tokens",
    "gpt": "Training a GPT of 6 layers, 384 wide, on 8×256 tokens",
    "resnet": "Training ResNet-18 on 16 images of 128×128",
    "resnet-infer": "ResNet-18 on one image of 224×224",
    "embed": "all-MiniLM-L6-v2 on 16×128 tokens",
    "decode": "SmolLM2-135M in bfloat16, 64 new tokens",
}


def publish(report: Report) -> None:
    """Rewrites every region, so that all come from one report. One for which it has no rows says so."""
    if (report.setting["device"], report.setting["sizes"]) != ("cpu", "real"):
        raise ValueError("--publish takes only real sizes on the CPU")
    regions = {"setting": _setting(report), "headline": _headline(report), "kernels": _kernels(report)}
    regions |= {group: _wholeModels(report, group) for group in ("steps", "inference")}
    for name, text in regions.items():
        page.fill(name, text or "Not measured in this run.")


def _title(peer: str) -> str:
    return _TITLES.get(peer, peer)


def _kind(row: Row) -> str:
    return row.name.split()[0]


def _time(row: Row) -> str:
    return duration(row.seconds) if row.seconds else "failed"


def _ratio(row: Row, peer: str) -> str:
    return f"{figure(row.ratios[peer])}×" if peer in row.ratios else ""


def _setting(report: Report) -> str:
    setting = report.setting
    peers = (f"{_title(name)} {text}" for name, text in setting.items() if name in SYSTEMS and name not in OURS)
    rows = [
        ["Measured", f"{setting['date']}, at {setting['commit']}"],
        ["Machine", f"{setting['hardware']}, {setting['threads']} threads for each system, Python {setting['Python']}"],
        ["gpublas", setting["gpublas"]],
        ["Peers", "; ".join(peers)],
        ["Ceilings", ceilingsOf(report)],
    ]
    return "\n\n".join([table(["", ""], rows), *faults(report)])


def _headline(report: Report) -> str:
    listed = {_kind(row): row for row in report.rowsOf("steps", "inference") if row.targets and row.ratios}
    rows = [
        [text, _time(row), _ratio(row, "torch"), f"{figure(row.best[0])}× {_title(row.best[1])}"]
        for kind, text in _HEADLINES.items()
        if (row := listed.get(kind))
    ]
    return table(["Workload", "Time", "Over eager PyTorch", "Over the fastest peer"], rows) if rows else ""


def _wholeModels(report: Report, group: str) -> str:
    rows = report.rowsOf(group)
    eager, busy = ({row.name: row for row in report.rowsOf(group, mode=mode)} for mode in ("eager", "busy"))
    peers = peersOf(rows)

    def aside(row: Row | None, ratio: float | None) -> str:
        if row is None or ratio is None:
            return ""
        return f"{figure(ratio)}×" + f", {_VERDICTS[False]}" * (False in row.targets.values())

    def cells(row: Row) -> Iterator[str]:
        yield from (row.name, _time(row), _shares([row]))
        for peer in peers:
            yield f"**{_ratio(row, peer)}**" if row.ratios and peer == row.best[1] else _ratio(row, peer)
        yield "; ".join(f"{text}: {_VERDICTS[met]}" for text, met in row.targets.items())
        yield aside(other := eager.get(row.name), other.ratios.get("torch") if other else None)
        if busy:
            yield aside(other := busy.get(row.name), other.slowdown if other else None)

    header = ["Workload", "Time", "Share", *map(_title, peers), "Target", "Eager, over PyTorch"]
    return table(header + ["Busy"] * bool(busy), map(cells, rows)) if rows else ""


def _span(values: Iterable[str]) -> str:
    """Of figures in ascending order."""
    found = list(values)
    return " to ".join(dict.fromkeys(found[:1] + found[-1:]))


def _shares(rows: Sequence[Row]) -> str:
    shares = sorted(row.share for row in rows if row.share)
    return _span(f"{share:.0%}" for share in shares) + ", **a fault**" * any(row.isFaulty for row in rows)


def _kernels(report: Report) -> str:
    rows = [row for row in report.rowsOf("kernels") if row.ratios]
    if not rows:
        return ""
    peers, ahead = peersOf(rows), sum(row.best[0] >= 1 for row in rows)
    counts = (
        f"as {_title(peer)} in {sum(ratio >= 1 for ratio in ratios)} of {len(ratios)}"
        for peer in peers
        if (ratios := [row.ratios[peer] for row in rows if peer in row.ratios])
    )
    parts = [f"Of {len(rows)} kernel benchmarks, gpublas is at least as fast as every peer in {ahead}:"]
    parts[0] += f"\n{', '.join(counts)}.\n{lossCount(report)}"
    losses = sorted((min((row.ratios[peer], peer) for peer in row.losesTo), row.name) for row in rows if row.losesTo)
    if losses:
        lines = ([name, f"{figure(ratio)}× {_title(peer)}"] for (ratio, peer), name in losses)
        parts.append(table(["Kernel that loses", "Worst ratio"], lines))
    return "\n\n".join([*parts, _kernelTargets([row for row in rows if row.targets])])


def _kernelTargets(rows: Sequence[Row]) -> str:
    """A line for each kind of kernel and target, with the range over its shapes."""
    kinds, peers = defaultdict(list), peersOf(rows)
    for row in rows:
        for target in row.targets:
            kinds[_kind(row), target].append(row)

    def cells(kind: str, target: str, found: list[Row]) -> Iterator[str]:
        yield from (kind if len(found) > 1 else found[0].name, _shares(found))
        for peer in peers:
            yield _span(f"{figure(ratio)}×" for ratio in sorted(filter(None, (row.ratios.get(peer) for row in found))))
        verdicts = [row.targets[target] for row in found]
        missed = f" in {verdicts.count(False)} of {len(found)}" * (False in verdicts and len(found) > 1)
        yield f"{target}: {_VERDICTS[False if False in verdicts else None if None in verdicts else True]}{missed}"

    header = ["Kernel with a target", "Share", *map(_title, peers), "Target"]
    return table(header, (cells(*key, found) for key, found in kinds.items())) if rows else ""
