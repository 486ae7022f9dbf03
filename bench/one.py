"""Times one system on a few benchmarks in this process, for tuning and for profilers.

Peers in other processes get other moments of a drifting machine, so take no ratio from this: `python -m bench` does.
"""

import argparse
import sys
from collections.abc import Sequence
from statistics import median

import gpublas
from bench.case import Case, Scale
from bench.cases import allCases, chosen
from bench.check import WrongResult, compare, outcome
from bench.systems import PEERS, SYSTEMS, Reference, System
from bench.tables import duration
from bench.timing import secondsOf

_TURNS = 5


def _time(system: System, case: Case, options: argparse.Namespace) -> None:
    if not options.unchecked:
        step, results = outcome(system, case)
        compare(results, outcome(Reference("cpu"), case)[1], case.tolerance)
    if options.unchecked or case.probe:
        step = system.build(case, list(case.inputs()))
        for _ in range(3):  # which record or compile it
            system.wait(step.run())
    times = [secondsOf(step, system.wait, options.seconds / _TURNS) for _ in range(_TURNS)]
    print(f"{case.name}: {duration(median(times))}, at best {duration(min(times))}{', unchecked' * options.unchecked}")
    if options.profile:
        with gpublas.profile() as profile:
            step.run()
        print(profile.table())


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.one", description=__doc__)
    add = parser.add_argument
    add("names", nargs="+", help="as `python -m bench` takes them")
    add("--system", choices=[name for name in SYSTEMS if name != "reference"], default="gpublas")
    add("--device", choices=list(PEERS), default="cpu")
    add("--targets", action="store_true", help="only benchmarks that have a target, and not their neighbouring shapes")
    add("--tiny", action="store_true", help="tiny sizes, which show only that the benchmarks work")
    add("--unchecked", action="store_true", help="skip the float64 reference, which takes seconds for a large model")
    add("--seconds", type=float, default=0.5, help="for each benchmark (default: %(default)s)")
    add("--profile", action="store_true", help="also print gpublas's time by kernel")
    options = parser.parse_intermixed_args(arguments)
    try:
        gpublas.setDevice(options.device)
        cases = allCases(Scale(options.device, options.tiny))
        names = chosen(options.names, {case.name: case.group for case in cases})
        system = SYSTEMS[options.system](options.device)
        for case in cases:
            if case.name in names and system.runs(case) and (case.targetsOn(options.device) or not options.targets):
                _time(system, case, options)
    except (gpublas.DeviceError, ImportError, ValueError, WrongResult) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
