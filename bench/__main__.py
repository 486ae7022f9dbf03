"""Times gpublas beside its peers. Each system has its own process, and is checked against float64 NumPy first.

The exit status is 1 if gpublas or a reference failed. A missed target and a share above 110% are only reported.
"""

import argparse
import os
import platform
import shlex
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from bench import page, summary
from bench.case import GROUPS, Case, Scale
from bench.cases import allCases, chosen
from bench.processes import WorkerError
from bench.results import Report, rowsFrom
from bench.runner import Runner, measureAll
from bench.systems import OURS, PEERS
from bench.tables import markdown
from gpublas import DeviceError
from gpublas._core.device import deviceOf


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help=f"a group ({', '.join(GROUPS)}), a name's first words (mlp), or a pattern ('*Grad*')")
    add("--targets", action="store_true", help="only benchmarks that have a target")
    add("--quick", action="store_true", help="fewer rounds; without names, only benchmarks that have a target")
    add("--tiny", action="store_true", help="tiny sizes, which show only that the benchmarks work")
    add("--device", choices=list(PEERS), default="cpu")
    add("--peers", type=lambda text: text.split(","), metavar="A,B", help="only these peers, or 'none'")
    add("--jobs", type=int, default=1, metavar="N", help="check N cases at once, each in processes of its own")
    add("--list", action="store_true", help="print the chosen benchmarks' names, and run nothing")
    add("--from", dest="source", type=Path, metavar="FILE", help="report on an earlier run's JSON, and run nothing")
    for name in ("json", "markdown", "chart"):
        add(f"--{name}", type=Path, metavar="FILE")
    add("--resume", action="store_true", help="add to the file of --json, and run only the benchmarks that it lacks")
    page.addOption(parser)
    return parser


def _select(options: argparse.Namespace, scale: Scale) -> list[Case]:
    cases = allCases(scale)
    names = chosen(options.names, {case.name: case.group for case in cases})
    onlyTargets = options.targets or (scale.quick and set(options.names) <= set(GROUPS) and not scale.tiny)
    return [case for case in cases if case.name in names and (case.targetsOn(scale.device) or not onlyTargets)]


def _begin(options: argparse.Namespace, command: str) -> Report:
    """An empty report, or the one to resume."""
    threads = deviceOf("cpu").backend.describe()["threads"]
    fixed = {"hardware": page.hardware(), "device": options.device, "threads": str(threads)}
    fixed |= {"sizes": "tiny" if options.tiny else "real", "Python": platform.python_version()}
    growing = {"command": f"`{command}`", "date": str(date.today()), "commit": page.commit()}
    growing["load average before the run"] = f"{os.getloadavg()[0]:.2f}"
    if not (options.resume and options.json.exists()):
        return Report(growing | fixed, [])
    report = Report.load(options.json)
    if other := [name for name, value in fixed.items() if report.setting.get(name) != value]:
        raise ValueError(f"--resume: {options.json} differs from this run in its {', '.join(other)}")
    report.setting |= {
        name: f"{report.setting[name]}, {value}" for name, value in growing.items() if value not in report.setting[name]
    }
    return report


def _run(report: Report, options: argparse.Namespace, scale: Scale) -> None:
    """Adds to the report, and saves it after each case, so that a run that is stopped loses only one."""
    done, places = {row.name for row in report.rows}, {case.name: i for i, case in enumerate(allCases(scale))}
    cases = [case for case in _select(options, scale) if case.name not in done]
    peers = [peer for peer in PEERS[scale.device] if not options.peers or peer in options.peers]
    # The runners close first, which ends any call that a thread still waits in.
    with ThreadPoolExecutor(options.jobs) as pool, ExitStack() as stack:
        runners = [stack.enter_context(Runner(scale, int(report.setting["threads"]))) for _ in cases[: options.jobs]]
        for versions in pool.map(lambda runner: runner.start(cases, peers), runners):
            report.setting |= {
                name: text for name, text in versions.items() if name not in report.setting or "skipped" in text
            }
        for measured in tqdm(measureAll(runners, cases, pool), total=len(cases), leave=False, disable=None):
            report.rows += rowsFrom(measured, scale.device)
            report.rows.sort(key=lambda row: places.get(row.name, len(places)))
            if options.json:
                report.save(options.json)


def _checkOptions(options: argparse.Namespace) -> None:
    """Refuses now what would otherwise fail after the run."""
    if options.jobs < 1:
        raise ValueError(f"--jobs: got {options.jobs}, needs at least 1")
    if options.resume and not options.json:
        raise ValueError("--resume needs --json")
    known = PEERS[options.device]
    if unknown := set(options.peers or ()) - {*known, "none"}:
        raise ValueError(f"--peers: got {', '.join(sorted(unknown))}, needs some of {', '.join(known)}")
    for path in filter(None, (options.json, options.markdown, options.chart)):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise ValueError(f"cannot write {path}")
    if (options.chart or options.publish) and not find_spec("matplotlib"):
        raise ValueError("--chart and --publish need matplotlib")
    if options.chart and options.chart.suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--chart: got {options.chart}, needs a .png, .svg or .pdf file")


def _load(path: Path, patterns: Sequence[str]) -> Report:
    report = Report.load(path)
    names = chosen(patterns, {row.name: row.group for row in report.rows})
    report.rows = [row for row in report.rows if row.name in names]
    return report


def _write(report: Report, options: argparse.Namespace) -> None:
    if options.json:
        report.save(options.json)
    if options.markdown:
        options.markdown.write_text(markdown(report), encoding="utf-8")
    print(markdown(report), end="")
    if options.publish:
        summary.publish(report)
    for path in filter(None, [options.chart, options.publish and page.ROOT / summary.CHART]):
        from bench.chart import draw  # matplotlib is needed for nothing else

        draw(report, path)


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    scale = Scale(options.device, options.tiny, options.quick)
    try:
        _checkOptions(options)
        if options.list:
            print("\n".join(case.name for case in _select(options, scale)))
            return 0
        if options.source:
            report = _load(options.source, options.names)
        else:
            report = _begin(options, f"{parser.prog} {shlex.join(arguments)}".strip())
            _run(report, options, scale)
        _write(report, options)
    except (DeviceError, OSError, ValueError, WorkerError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return any(system in row.errors for row in report.rows for system in (*OURS, "reference"))


if __name__ == "__main__":
    sys.exit(int(main(sys.argv[1:])))
