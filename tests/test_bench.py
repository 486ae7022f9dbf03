"""The benchmarks cover every kernel, compute the right thing and report it. Nothing here depends on a time."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from bench import memory, one, page
from bench.__main__ import main
from bench.case import Case, Scale, normals
from bench.cases import allCases
from bench.ceilings import BYTES, OPERATIONS, CpuCeilings, GpuCeilings
from bench.check import WrongResult, compare, outcome
from bench.processes import Worker, WorkerError, environment
from bench.results import Measurement, Report, rowsFrom
from bench.runner import Runner
from bench.systems import Gpublas, GpublasEager, Reference
from bench.tables import markdown
from bench.targets import faster, ofCeiling, overBest, wholeStep
from gpublas import gpuarray
from gpublas._backends.sources import declarations
from gpublas._core import tape
from gpublas._core.device import deviceOf
from gpublas._core.launch import forgetPlans
from tests.support import ROOT

TINY = Scale(tiny=True)
CASES = allCases(TINY)


def stub(name, **fields):
    return Case(name, normals(), gpublas=None, **fields)


def reportOf(*measurements):
    return Report({}, [row for measured in measurements for row in rowsFrom(measured, "cpu")])


class Launches(tape.Watcher):
    def __init__(self):
        self.names = set()

    def launch(self, launch, head, arrays):
        self.names.add(launch.name)
        super().launch(launch, head, arrays)


def test_every_kernel_is_timed(monkeypatch):
    """Only the timed call is watched: a launch during set-up is no benchmark."""
    seen, eager, backend = Launches(), GpublasEager("cpu"), deviceOf("cpu").backend
    for fused in (backend.fused, frozenset()):  # without its own fused forms, the CPU launches what a GPU does
        with monkeypatch.context() as patch:
            patch.setattr(backend, "fused", fused)
            forgetPlans()
            for case in CASES:
                step = eager.build(case, list(case.inputs()))
                step.run()
                with tape.watchedBy(seen):
                    step.run()
    forgetPlans()
    missing = sorted({kernel.functor for kernel in declarations()} - seen.names)
    assert not missing, f"no benchmark in bench/cases launches {', '.join(missing)}"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_matches_its_reference(case, device):
    compare(outcome(Gpublas(device), case)[1], outcome(Reference("cpu"), case)[1], case.tolerance)


@pytest.mark.parametrize("scale", [TINY, Scale(), Scale(quick=True), Scale("cuda")], ids=str)
def test_names_are_distinct(scale):
    cases = allCases(scale)
    assert len({case.name for case in cases}) == len(cases)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_ceilings_are_timed_for_the_work_that_a_case_counts(dtype, device):
    ceilings = CpuCeilings(TINY, 2) if device == "cpu" else GpuCeilings(TINY)
    rates = ceilings.rates(stub("both", flops=1, bytes=10**12, dtype=dtype), 1e-4)
    assert list(rates) == [OPERATIONS, BYTES]
    assert all(0 < rate < np.inf for rate in rates.values())
    assert list(ceilings.rates(stub("sum", bytes=3, readsOnly=True), 1e-4)) == [BYTES]
    assert not ceilings.rates(stub("neither"), 1e-4)


@pytest.mark.parametrize(
    ("got", "expected"),
    [
        ([[1.0, np.nan]], [[1.0, 2.0]]),
        ([[1.0, np.nan]], [[1.0, np.nan]]),
        ([[1.0, 2.0]], [[1.0, np.inf]]),
        ([[1.0, 2.001]], [[1.0, 2.0]]),
        ([[10**6 + 1]], [[10**6]]),
        ([[[1.0, 2.0]]], [[1.0, 2.0]]),
        ([[1.0]], [[1.0], [2.0]]),
        ([np.append(np.ones(1 << 17), np.nan)], [np.ones((1 << 17) + 1)]),
        ([], []),
    ],
)
def test_wrong_results_are_refused(got, expected):
    with pytest.raises(WrongResult):
        compare(got, expected, 1e-4)


def test_rows_follow_from_times():
    targets = [ofCeiling("cpu", 0.8), faster("cpu", 2, "torch"), faster("cpu", 2, "torch", "jax")]
    step, ceilings = stub("step", flops=1e9, group="steps", targets=wholeStep(4)), {OPERATIONS: 100, BYTES: 20}
    add = stub("add", bytes=10e9, targets=[*targets, ofCeiling("cuda", 0.1)])
    report = reportOf(
        Measurement(stub("gemm", flops=100e9, bytes=1e9), {"gpublas": 1, "torch": 2}, ceilings=ceilings),
        Measurement(add, {"gpublas": 1, "torch": 3}, ceilings={BYTES: 20}),
        Measurement(step, {"gpublas": 1, "gpublas.eager": 2, "torch": 3}, {"gpublas": 4}),
        Measurement(stub("broken", targets=targets[1:2]), {"torch": 1}, errors={"gpublas": "WrongResult: NaN"}),
    )
    gemm, add, recorded, eager, busy, broken = report.rows

    assert (gemm.rate, gemm.unit, gemm.share) == (100, "GFLOP/s", 1)
    assert (add.rate, add.unit, add.share, add.ratios) == (10, "GB/s", 0.5, {"torch": 3})
    assert list(add.targets.values()) == [False, True, None]
    verdicts = [list(row.targets.values()) for row in (recorded, eager, busy, broken)]
    assert verdicts == [[False], [True], [False], [False]]
    assert busy.slowdown == 4
    assert "ceilings: float32 100 GFLOP/s, memory 20.0 GB/s" in markdown(report)
    assert "broken, gpublas: WrongResult: NaN" in markdown(report)


@pytest.mark.parametrize(("gigabytes", "verdict"), [(21, True), (23, None)])
def test_a_share_above_110_percent_is_a_fault_and_meets_no_target(gigabytes, verdict):
    case = stub("relu", bytes=np.float64(gigabytes * 1e9), targets=[ofCeiling("cpu", 0.8)])  # as np.prod gives
    report = reportOf(Measurement(case, {"gpublas": 1}, ceilings={BYTES: 20}))
    assert list(report.rows[0].targets.values()) == [verdict]
    assert ("Faults of the benchmark, with a share above 110%:\n\n- relu: 115%" in markdown(report)) == (not verdict)


@pytest.mark.parametrize(
    ("peers", "verdict"),
    [({"torch": 2, "jax": 3}, True), ({"torch": 3, "jax": 1.9}, False), ({"jax": 3}, None), ({"jax": 1}, False)],
)
def test_the_best_peer_is_the_fastest_that_ran(peers, verdict):
    (row,) = reportOf(Measurement(stub("x", targets=[overBest(2, "torch")]), {"gpublas": 1, **peers})).rows
    assert list(row.targets.values()) == [verdict]


def test_a_large_kernel_that_loses_by_half_is_named():
    times, case = {"gpublas": 3, "numpy": 1, "torch": 1.9, "jax": 2}, stub("sort", unlike=["numpy"])
    report = reportOf(*(Measurement(case, times, elements=count) for count in (65535, 65536)))
    assert [row.losesTo for row in report.rows] == [None, ["torch"]]
    assert "1 of 1 kernels of 65,536 elements or more" in markdown(report)


def test_publishing_rewrites_the_regions_and_nothing_else(tmp_path, monkeypatch, capsys):
    def outside():
        texts = ((tmp_path / name).read_text("utf-8") for name in page.PAGES)
        return [re.sub(r"(?s)<!-- (\w+) -->.*?<!-- /\1 -->", r"\1", text) for text in texts]

    (tmp_path / "docs").mkdir()
    for name in page.PAGES:
        shutil.copy(ROOT / name, tmp_path / name)
    monkeypatch.setattr(page, "ROOT", tmp_path)
    times, before = {"gpublas": 1, "gpublas.eager": 2, "torch": 3, "jax": 0.5}, outside()
    kernel = stub("relu 9", bytes=1e9, targets=[ofCeiling("cpu", 0.8)])
    report = reportOf(
        Measurement(stub("gpt 7", group="steps", targets=wholeStep(4)), times, {"gpublas": 2}),
        Measurement(kernel, {"gpublas": 1, "torch": 0.25}, ceilings={BYTES: 2}, elements=10**6),
    )
    report.setting = dict.fromkeys(["date", "commit", "hardware", "threads", "Python", "gpublas"], "?")
    for sizes in ("tiny", "real"):
        report.setting |= {"device": "cpu", "sizes": sizes}
        report.save(tmp_path / f"{sizes}.json")
    with pytest.raises(SystemExit):
        main(["--from", str(tmp_path / "tiny.json"), "--publish"])
    assert "only real sizes" in capsys.readouterr().err
    assert main(["--from", str(tmp_path / "real.json"), "--publish"]) == 0

    manual, readme = ((tmp_path / name).read_text("utf-8") for name in page.PAGES)
    assert outside() == before
    assert "| gpt 7 | 1.00 s |  | 3.00× | **0.50×** | ≥ 4× the best: **missed** | 1.50× | 2.00× |" in manual
    assert "| relu 9 | 50% | 0.25× | ≥ 80% of the ceiling: **missed** |" in manual
    assert "| relu 9 | 0.25× PyTorch |" in manual
    assert "<!-- inference -->\n\nNot measured in this run." in manual
    assert "| 1.00 s | 3.00× | 0.50× JAX |" in readme
    assert (tmp_path / "docs/steps.png").read_bytes().startswith(b"\x89PNG")


def test_one_system_is_checked_and_timed_in_this_process(capsys, monkeypatch):
    arguments = ["mlp", "--tiny", "--seconds", "0.001"]
    assert one.main([*arguments, "--profile"]) == 0
    assert re.match(r"(?s)mlp 6-8-5-3 batch 4: .*gemm", capsys.readouterr().out)
    monkeypatch.setattr(Gpublas, "upload", lambda self, host: gpuarray.to_gpu(host[::-1].copy()))
    with pytest.raises(SystemExit):
        one.main(arguments)
    assert "from float64 NumPy's" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("model", ["mlp", "convnet", "lstm"])
def test_the_ways_whose_memory_is_measured_agree(model, capsys, monkeypatch):
    def inThisProcess(command, **_):
        memory.main(command[3:])
        return capsys.readouterr().out

    monkeypatch.setattr(memory, "subprocess", SimpleNamespace(check_output=inThisProcess))
    assert memory.main(["--tiny", "--alone", "--models", model]) == 0
    assert "| Training, in MiB | Eager | Trainer | `keepResults=False` |" in capsys.readouterr().out


def test_memory_is_held_to_its_targets():
    sizes = {"Eager": 1000, "Trainer": 1001, "`keepResults=False`": 500, "PyTorch": 500}
    assert list(memory.cellsOf(sizes, judged=True)) == ["1,000", "1,001, **missed**", "500", "500"]


def test_workers_get_the_same_threads_and_no_openblas_override(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    variables = environment("cpu", 3)
    assert "OPENBLAS_CORETYPE" not in variables
    assert variables["OMP_NUM_THREADS"] == variables["GPUBLAS_NUM_THREADS"] == "3"


def test_an_idle_worker_is_stopped_and_a_dead_one_replaced():
    with closing(Worker("numpy", TINY, 1)) as worker:
        for _ in range(1000):  # a signal takes a moment to arrive
            if status := os.waitpid(worker._process.pid, os.WUNTRACED | os.WNOHANG)[1]:
                break
            time.sleep(0.01)
        assert os.WIFSTOPPED(status)
        os.kill(worker._process.pid, signal.SIGKILL)
        with pytest.raises(WorkerError, match="ended with status -9"):
            worker.call("release")
        assert worker.call("release") is None


def test_a_wrong_system_is_not_timed():
    """The reference is given another case than the systems, by renaming it on the way."""
    scale, relu = (next(case for case in CASES if case.name.startswith(name)) for name in ("scale ", "relu "))
    with Runner(TINY, 1) as runner:
        runner.start([scale], [])
        call = runner._reference.call
        runner._reference.call = lambda method, _, *rest: call(method, relu.name, *rest)
        measurement = runner.time(runner.check(scale))
    assert not measurement.quiet
    assert measurement.errors["gpublas"].startswith("WrongResult")


def test_command_line(tmp_path, capsys):
    (tmp_path / "jax.py").write_text("raise ImportError('not here')")
    saved, text, chart = (tmp_path / name for name in ("run.json", "run.md", "run.png"))
    options = ["--tiny", "--jobs", "2", "--peers", "numpy,jax", "--json", saved, "--markdown", text, "--chart", chart]
    done = subprocess.run(
        [sys.executable, "-m", "bench", "axpby", "mlp", "call*", *options],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr + done.stdout

    report = json.loads(saved.read_text())
    rows = {(row["name"].split()[0], row["mode"]): row for row in report["rows"]}
    assert {name for name, _ in rows} == {"axpby", "mlp", "call"}
    assert rows["axpby", ""]["share"] > 0
    assert {mode for name, mode in rows if name == "mlp"} == {"", "eager", "busy"}
    assert list(rows["axpby", ""]["ratios"]) == ["numpy"]
    assert report["setting"]["jax"] == "skipped (ImportError: not here)"
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert text.read_text(encoding="utf-8") == done.stdout

    assert main(["--from", str(saved)]) == 0
    assert capsys.readouterr().out == done.stdout

    assert main(["axpby", "axpy", "--tiny", "--peers", "none", "--json", str(saved), "--resume"]) == 0
    added = [row for row in json.loads(saved.read_text())["rows"] if row not in report["rows"]]
    assert [row["name"] for row in added] == ["axpy 96"]
    with pytest.raises(SystemExit):
        main(["axpy", "--json", str(saved), "--resume"])
    assert "differs from this run in its sizes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gemmm"], "no benchmark matches 'gemmm'"),
        (["--peers", "cupy"], "--peers: got cupy"),
        (["--resume"], "--resume needs --json"),
        (["--jobs", "0"], "--jobs: got 0"),
        (["--json", "no/such/folder.json"], "cannot write"),
        (["--from", str(ROOT / "pyproject.toml")], "not a file that --json wrote"),
    ],
)
def test_bad_arguments_are_refused_before_the_run(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert message in capsys.readouterr().err
