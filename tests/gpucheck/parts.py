"""The parts of the check: the commands that each runs, and what their results mean."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

from . import kit
from .report import FAILED, NOT_RUN, PASSED, TIMED_OUT, Outcome, describeTests, quoted, readJournal

REHEARSAL = "the stand-in. This is a rehearsal, and shows nothing of a GPU"
JOB_GIB = 9  # of the GPU's memory, for the processes of one benchmark
GRACE_SECONDS = 15  # for pytest to print its failures once it is interrupted
# tests/test_bench.py makes sure that the first launches every kernel. Optimised recordings make kernels of their own.
SANITIZED = "tests/test_bench.py::test_case_matches_its_reference tests/record/test_record.py"
SANITIZED += " tests/record/test_optimize.py tests/layers/test_predictor.py"


def run(command, log, seconds, variables=None):
    """Appends the command's output to `log`. Returns its exit status, or None if it ran out of time."""
    words = [str(word) for word in command]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | (variables or {})
    with log.open("a") as file:
        print("$", shlex.join(words), file=file, flush=True)
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        process = subprocess.Popen(words, cwd=kit.ROOT, env=environment, process_group=0, **streams)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        for number in (signal.SIGINT, signal.SIGKILL):
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(GRACE_SECONDS)


def findSanitizer():
    folders = [*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


class Check:
    """Each part is a method, which `attempt` runs."""

    def __init__(self, options, work):
        self.options, self.work = options, work
        self.python = [work / "python/bin/python"]
        self.launcher = [*self.python, "tests/cudasim/build.py"] if options.stand_in else []
        self.device = "none was opened"

    def attempt(self, name):
        start = time.monotonic()
        self.deadline = start + self.options.limit
        self.log = (self.work if name == "setup" else self.options.out) / f"{name}.log"
        self.log.write_text("")
        try:
            outcome = getattr(self, name)()
        except (kit.KitError, OSError, ValueError) as error:
            outcome = Outcome(FAILED, str(error))
        outcome.seconds = time.monotonic() - start
        return outcome

    def output(self):
        return self.log.read_text(errors="replace")

    def run(self, command, **variables):
        status = run(command, self.log, self.deadline - time.monotonic(), variables)
        if status == 0:
            return Outcome(PASSED)
        tail = "The end of the output:\n\n" + quoted("\n".join(line[:400] for line in self.output().splitlines()[-25:]))
        if status is None:
            return Outcome(TIMED_OUT, f"stopped after {self.options.limit:g} s", tail)
        return Outcome(FAILED, f"exit status {status}", tail)

    def openDevice(self, wrapper=()):
        return self.run([*self.launcher, *wrapper, *self.python, "-m", "gpublas"], GPUBLAS_DEVICE="cuda")

    def setup(self):
        wheels = kit.lacking(self.options.kit)
        kit.overlay(self.work / "python", wheels)
        built = self.run([*self.python, "setup.py", "--quiet", "build_ext", "--inplace"])
        if built.status != PASSED:
            return Outcome(built.status, f"the build: {built.why}", built.details)

        self.log.write_text("")
        opened = self.openDevice()
        if opened.status != PASSED:
            absent = "" if self.options.kit.is_dir() else f"; there is no kit in {self.options.kit} (make gpu-kit)"
            return Outcome(opened.status, f"CUDA is unusable: {opened.why}{absent}", opened.details)
        name = re.search(r"(?m)^GPU: +(.*)", self.output())[1]
        free = float(re.search(r"(?m)^memory: +([\d.]+) GiB free", self.output())[1])
        self.jobs = max(1, min(self.options.workers // 2, int(free / JOB_GIB)))
        self.device = REHEARSAL if self.options.stand_in else f"a real GPU, {name}"
        taken = ", ".join("-".join(wheel.name.split("-")[:2]) for wheel in wheels) or "nothing"
        return Outcome(PASSED, details=f"{quoted(self.output())}\nFrom the kit: {taken}.\n")

    def pytest(self, arguments, wrapper=(), **variables):
        journal = self.work / "journal"
        journal.write_text("")
        command = [*self.python, "-m", "pytest", "-p", "tests.gpucheck.plugin", f"--journal={journal}"]
        command += ["-q", "--tb=short", "--continue-on-collection-errors", "--durations=10"]
        command += [] if self.options.stand_in else ["--needs-gpu"]
        outcome = self.run([*self.launcher, *wrapper, *command, *arguments], OPENBLAS_NUM_THREADS="1", **variables)

        groups = readJournal(journal)
        if outcome.status == PASSED and ("passed" not in groups or groups.keys() & {"failed", "unfinished"}):
            outcome = Outcome(FAILED, "pytest reported success without passing its tests")
        counts = ", ".join(f"{len(tests)} {name}" for name, tests in sorted(groups.items())) or "no test ran"
        outcome.why = "; ".join(filter(None, [counts, outcome.why]))
        outcome.details = "\n".join(filter(None, [describeTests(groups), outcome.details]))
        return outcome

    def tests(self):
        workers = ["-n", self.options.workers, "--dist=worksteal", "--max-worker-restart=50"]
        return self.pytest([*workers, *shlex.split(self.options.tests or "")])

    def sanitizer(self):
        if self.options.stand_in and not self.options.sanitizer:
            return Outcome(NOT_RUN, "compute-sanitizer cannot watch the stand-in")
        if not (program := self.options.sanitizer or findSanitizer()):
            return Outcome(NOT_RUN, "compute-sanitizer is not on the PATH or in $CUDA_HOME/bin")
        # Some tests have the driver refuse a call on purpose, and gpublas checks every status itself.
        wrapper = [program, "--tool", self.options.tool, "--error-exitcode", "86", "--report-api-errors", "no"]
        wrapper += ["--target-processes", "application-only"]
        if self.options.tool == "memcheck":
            wrapper += ["--padding", "256"]  # or an overrun could land in the next allocation, unseen

        outcome = self.openDevice(wrapper)
        if "Device not supported" in self.output():
            return Outcome(NOT_RUN, "compute-sanitizer does not support this device", outcome.details)
        if outcome.status == PASSED:
            self.log.write_text("")
            outcome = self.pytest(shlex.split(self.options.tests or SANITIZED), wrapper, GPUBLAS_EXACT_ALLOC="1")

        said = re.findall(r"(?<!=)={9} (?!=)(.*)", self.output())
        verdict = next((line for line in reversed(said) if " SUMMARY: " in line), "the sanitizer gave no summary")
        if outcome.status == PASSED and " SUMMARY: 0 " not in verdict:
            outcome.status = FAILED
        if outcome.status != PASSED and said:
            outcome.details = "The sanitizer's first lines:\n\n" + quoted("\n".join(said[:30])) + "\n" + outcome.details
        outcome.why = "; ".join(filter(None, [outcome.why, f"{self.options.tool}: {verdict}"]))
        return outcome

    def benchmark(self, group):
        saved, text = self.options.out / f"{group}.json", self.work / f"{group}.md"
        size = ["--tiny", "--peers", "none"] if self.options.stand_in else ["--quick", "--jobs", self.jobs]
        names = shlex.split(getattr(self.options, group) or group)
        command = [*self.python, "-m", "bench", "--device", "cuda", *size, "--json", saved, "--markdown", text, *names]
        outcome = self.run([*self.launcher, *command])
        if not text.exists() and saved.exists():  # it was stopped, and these are the rows that it had finished
            run([*self.python, "-m", "bench", "--from", saved, "--markdown", text], self.log, GRACE_SECONDS)
        if not text.exists():
            return outcome
        results = json.loads(saved.read_text())
        notes = [f"{len(results['rows'])} rows", outcome.why]
        notes += [f"{name} {value}" for name, value in results["setting"].items() if value.startswith("skipped")]
        broken = Counter(system for row in results["rows"] for system in row["errors"])
        notes += [f"{system} failed in {count}" for system, count in broken.items()]
        if missed := sum(met is False for row in results["rows"] for met in row["targets"].values()):
            notes.append(f"{missed} targets missed")
        tables = re.sub(r"(?m)^#", "##", text.read_text(encoding="utf-8"))
        if faulty := tables.count("% FAULT"):
            notes.append(f"{faulty} rows above their ceiling")
        return Outcome(outcome.status if results["rows"] else FAILED, "; ".join(filter(None, notes)), tables)

    def kernels(self):
        return self.benchmark("kernels")

    def steps(self):
        return self.benchmark("steps")

    def inference(self):
        return self.benchmark("inference")
