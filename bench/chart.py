"""A report as a chart of gpublas's speed over the fastest peer's."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullLocator

from bench.case import GROUPS
from bench.results import Report, Row
from bench.tables import duration, figure

_COLOURS = {"target met": "#2a7ab9", "target missed": "#e07b39", "no target judged": "#a6adb4"}


def draw(report: Report, path: Path) -> None:
    """Draws the whole models that have a target; without any, the kernels that have one; or else every row."""
    compared = [row for row in report.rowsOf(*GROUPS) if row.ratios]
    judged = [row for row in compared if row.targets]
    rows = [row for row in judged if row.group != "kernels"] or judged or compared
    groups = {name: found for name in GROUPS if (found := [row for row in rows if row.group == name])}
    if not groups:
        raise ValueError("no row has a peer's time to draw")

    chart = Figure(figsize=(12, 1.2 + 0.6 * len(groups) + 0.21 * len(rows)), layout="constrained")
    heights = [len(group) + 1 for group in groups.values()]
    panels = chart.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (name, group) in zip(panels, groups.items(), strict=True):
        best = [row.best for row in group]
        ratios = [ratio for ratio, _ in best]
        colours = [_COLOURS[_verdict(row)] for row in group]
        axes.barh([row.title for row in group], [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
        for place, (row, (ratio, peer)) in enumerate(zip(group, best, strict=True)):
            text = f"  {figure(ratio)}× {peer}, {duration(row.seconds or 0)}"
            text += f"  ({'; '.join(row.targets)})" if row.targets else ""
            axes.text(max(ratio, 1), place, text, va="center", size=8)

        low, high = min(*ratios, 1) / 1.2, max(*ratios, 2)
        axes.set_xscale("log", base=2)
        axes.set(xlim=(low, high * (high / low) ** 0.9), ylim=(len(group) - 0.4, -0.6))
        axes.set_title(name.title(), loc="left", size=10, weight="bold")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:.3g}×"), minor_locator=NullLocator())
        axes.tick_params(labelsize=8, left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)

    setting = report.setting
    chart.suptitle(f"Speed of gpublas over the fastest peer\n{setting['hardware']}, {setting['threads']} threads")
    keys = [
        Patch(color=colour, label=verdict) for verdict, colour in _COLOURS.items() if verdict in map(_verdict, rows)
    ]
    chart.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    chart.savefig(path, dpi=110)


def _verdict(row: Row) -> str:
    verdicts = set(row.targets.values())
    return "target missed" if False in verdicts else "target met" if verdicts == {True} else "no target judged"
