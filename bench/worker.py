"""The process in which one system runs. Each line of input is a call of a Session's method, in JSON."""

import gc
import json
import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Scale, Step
from bench.cases import allCases
from bench.ceilings import Ceilings, CpuCeilings, GpuCeilings
from bench.check import compare, outcome
from bench.systems import SYSTEMS
from bench.timing import secondsOf
from gpublas._backends.cpu.cores import usableCores


class Session:
    def start(self, system: str, scale: list[Any]) -> str:
        self._scale = Scale(*scale)
        self._system = SYSTEMS[system](self._scale.device)
        self._cases = {case.name: case for case in allCases(self._scale)}
        version = self._system.describe()
        gc.freeze()  # so that `release` need not walk a whole library
        return version

    def expect(self, name: str, folder: str) -> int:
        """Leaves the reference's results in `folder`. Returns the size of the largest input or result."""
        case = self._cases[name]
        results = outcome(self._system, case)[1]
        for index, result in enumerate(results):
            np.save(Path(folder, f"{index:03}"), result)
        return max(map(np.size, [*results, *case.inputs()]))

    @cached_property
    def _ceilings(self) -> Ceilings:
        return CpuCeilings(self._scale, usableCores()) if self._scale.device == "cpu" else GpuCeilings(self._scale)

    def ceilings(self, name: str, duration: float) -> dict[str, float]:
        return self._ceilings.rates(self._cases[name], duration)

    def prepare(self, name: str, folder: str) -> float | None:
        """Builds and checks a case. Returns the megabytes that it used, if it measures them."""
        case = self._cases[name]
        self._step, results = outcome(self._system, case)
        compare(results, [np.load(path, "r") for path in sorted(Path(folder).iterdir())], case.tolerance)
        if case.probe:
            inputs = list(case.inputs())
            self._step = self._system.build(case, inputs)
            self._system.results(case, self._step, inputs)  # which records or compiles it
        self._seconds = 0.0
        return self._step.megabytes() if self._step.megabytes else None

    def measure(self, duration: float) -> float:
        """Seconds a call, over about `duration`. Short calls first get their caches and threads back."""
        if self._seconds < 3 * duration:
            secondsOf(self._step, self._system.wait, duration / 2)
        self._seconds = secondsOf(self._step, self._system.wait, duration)
        return self._seconds

    def release(self) -> None:
        self._step = Step(lambda: None)
        gc.collect()
        self._system.release()


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no reply
    session = Session()
    for line in sys.stdin:
        method, *args = json.loads(line)
        try:
            reply = {"value": getattr(session, method)(*args)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
