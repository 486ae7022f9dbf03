"""Checks gpublas on a machine with a GPU and no network, and writes report.md.

The exit status is 0 only if every part that was asked for ran and passed.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from . import kit
from .parts import Check
from .report import FAILED, NOT_RUN, PASSED, Outcome, page, summary

BENCHMARKS = ("kernels", "steps", "inference")
PARTS = ("tests", "sanitizer", *BENCHMARKS)
MAX_WORKERS = 16  # each holds a CUDA context


def parse(arguments):
    def path(text):
        return Path(text).resolve()

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(prog="python -m tests.gpucheck", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    add("--out", type=path, default=kit.ROOT / "build/gpu-check", help="the folder for the report and the logs")
    add("--kit", type=path, default=kit.KIT, help="the folder that `make gpu-kit` made")
    add("--limit", type=float, default=420, metavar="SECONDS", help="for each part (default: %(default)s)")
    add("--workers", type=int, default=min(cores, MAX_WORKERS), help="pytest's processes (default: %(default)s)")
    add("--tests", metavar="ARGUMENTS", help="pytest's, to choose the tests that `tests` and `sanitizer` run")
    for group in BENCHMARKS:
        add(f"--{group}", metavar="NAMES", help=f"the benchmarks that `{group}` runs, as `python -m bench` takes them")
    add("--sanitizer", metavar="PROGRAM", help="the compute-sanitizer to use")
    add("--tool", choices=["memcheck", "racecheck", "initcheck", "synccheck"], default="memcheck")
    add("--stand-in", action="store_true", default="CUDASIM_FOLDER" in os.environ, help="rehearse without a GPU")
    options = parser.parse_intermixed_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(sorted(unknown))}; there are {', '.join(PARTS)}")
    if not 0 < options.limit < float("inf") or options.workers < 0:
        parser.error("--limit must be positive, and --workers must not be negative")
    return options


def runParts(check, asked, report):
    """The report is written before each part too, so that it is true whenever the run is killed."""
    outcomes = {name: Outcome(NOT_RUN, "not asked for") for name in ("setup", *PARTS)}
    outcomes |= {name: Outcome(NOT_RUN, "the check ended before it") for name in asked}
    try:
        for name in ("setup", *asked):
            if name != "setup" and outcomes["setup"].status != PASSED:
                outcomes[name] = Outcome(NOT_RUN, f"setup {outcomes['setup'].status}")
                continue
            outcomes[name] = Outcome(FAILED, "the check ended during it")
            report.write_text(page(check.device, outcomes), encoding="utf-8")
            print(f"{name}: ", end="", flush=True)
            outcomes[name] = check.attempt(name)
            print(outcomes[name].status, flush=True)
    except KeyboardInterrupt:
        print("interrupted")
    report.write_text(page(check.device, outcomes), encoding="utf-8")

    for outcome in outcomes.values():
        if outcome.status != PASSED and outcome.details:
            print(f"\n{outcome.details[:2000]}")
    print(f"\n{summary(check.device, outcomes)}\nThe report is {report}")
    return all(outcomes[name].status == PASSED for name in asked)


def main(arguments):
    options = parse(arguments)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        for name in [*(f"{part}.log" for part in PARTS), *(f"{group}.json" for group in BENCHMARKS)]:
            (options.out / name).unlink(missing_ok=True)  # an earlier run's
        with tempfile.TemporaryDirectory(prefix="gpu-check-") as work:
            asked = [name for name in PARTS if name in (options.parts or PARTS)]
            return 0 if runParts(Check(options, Path(work)), asked, options.out / "report.md") else 1
    except OSError as error:
        sys.exit(f"Cannot write the report: {error}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running part is stopped too
    sys.exit(main(sys.argv[1:]))
