"""Checks and times cases, with the systems taking turns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from bench.case import Case, Scale
from bench.processes import Worker, WorkerError, busyCore
from bench.results import Measurement
from bench.systems import OURS, SYSTEMS

_TURN_SECONDS = {"kernels": 0.01, "steps": 0.05, "inference": 0.05}
_LEAST_ROUNDS = 3


class Runner(ExitStack):
    def __init__(self, scale: Scale, threads: int) -> None:
        super().__init__()
        self._scale, self._threads = scale, threads
        self._workers: dict[str, Worker] = {}

    def start(self, cases: Sequence[Case], peers: Sequence[str]) -> dict[str, str]:
        """Starts the systems that have something to do, and returns their versions."""
        self._reference = self._start("reference")
        versions = {}
        for system in (*OURS, *peers):
            if any(map(SYSTEMS[system].runs, cases)):
                try:
                    self._workers[system] = self._start(system)
                    versions[system] = self._workers[system].version
                except WorkerError as error:
                    if system in OURS:
                        raise
                    versions[system] = f"skipped ({error})"
        return versions

    def _start(self, system: str) -> Worker:
        worker = Worker(system, self._scale, self._threads)
        self.callback(worker.close)
        return worker

    def check(self, case: Case) -> Measurement:
        """Has each system build the case, and holds its result to the reference's."""
        measurement = Measurement(case)
        with TemporaryDirectory(prefix="gpublas-bench-") as folder, _noting(measurement, "reference"):
            measurement.elements = self._reference.call("expect", case.name, folder)
            for system in self._systemsFor(case):
                with _noting(measurement, system):
                    if megabytes := self._workers[system].call("prepare", case.name, folder):
                        measurement.megabytes[system] = megabytes
        return measurement

    def time(self, measurement: Measurement) -> Measurement:
        """Times the systems that passed the last check."""
        if "reference" in measurement.errors:
            return measurement
        case, systems = measurement.case, self._systemsFor(measurement.case)
        measurement.quiet = self._alternate(measurement, systems)
        if any(target.mode == "busy" for target in case.targetsOn(self._scale.device)):
            with busyCore():
                measurement.busy = self._alternate(measurement, ["gpublas"])
        for system in systems:
            self._workers[system].call("release")
        return measurement

    def _systemsFor(self, case: Case) -> list[str]:
        return [system for system in self._workers if SYSTEMS[system].runs(case)]

    def _alternate(self, measurement: Measurement, systems: list[str]) -> dict[str, float]:
        """Each system's median. Every round starts with another one, and ends with the ceilings."""
        case, scale = measurement.case, self._scale
        judged = case.targetsOn(scale.device)
        rounds = 1 if scale.tiny else _LEAST_ROUNDS if scale.quick else 7 if judged else 5
        patience = 0.75 if judged else 0.1  # once a system's single calls add up to these seconds, it may sit out
        duration = 0.001 if scale.tiny else _TURN_SECONDS[case.group]
        samples: dict[str, list[float]] = {system: [] for system in systems}
        for first in range(rounds):
            for turn in range(len(systems)):
                system = systems[(first + turn) % len(systems)]
                enough = len(samples[system]) >= _LEAST_ROUNDS and sum(samples[system]) > patience
                if system not in measurement.errors and not enough:
                    with _noting(measurement, system):
                        samples[system].append(self._workers[system].call("measure", duration))
            with _noting(measurement, "reference"):
                rates = self._reference.call("ceilings", case.name, min(duration, _TURN_SECONDS["kernels"]))
                for unit, rate in rates.items():
                    measurement.ceilings[unit] = max(rate, measurement.ceilings.get(unit, 0))
        return {system: median(times) for system, times in samples.items() if system not in measurement.errors}


def measureAll(runners: Sequence[Runner], cases: Sequence[Case], pool: Executor) -> Iterator[Measurement]:
    """Each runner checks a case, side by side, since on a GPU's sizes the float64 reference takes far longer than the
    timing. Then those cases are timed one at a time, with every other process stopped."""
    for first in range(0, len(cases), len(runners)):
        checked = list(pool.map(Runner.check, runners, cases[first : first + len(runners)]))
        yield from map(Runner.time, runners, checked)


@contextmanager
def _noting(measurement: Measurement, system: str) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        measurement.errors[system] = str(error)
