"""`make gpu-check` tells the truth whatever its parts do, and `make gpu-kit` gives it what it needs."""

import json
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.gpucheck import kit
from tests.gpucheck.__main__ import PARTS, main, parse, runParts
from tests.gpucheck.parts import Check
from tests.gpucheck.report import FAILED, NOT_RUN, PASSED, TIMED_OUT, Outcome

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the CUDA backend needs Linux")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def checkOf(tmp_path):
    """A check of these tests with this Python, as it is after the set-up."""

    def checkOf(*arguments, rehearse=True, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        tests = f"-c {kit.ROOT}/pyproject.toml --rootdir {tmp_path} -p no:cacheprovider {tmp_path}"
        options = parse(["--out", str(tmp_path), f"--tests={tests}", "--workers=0", *arguments])
        options.stand_in = rehearse
        check = Check(options, tmp_path)
        check.python, check.launcher = [sys.executable], []
        return check

    return checkOf


def test_failures_and_skips_are_told_apart_and_a_fault_spares_later_tests(checkOf):
    faulty = """
import os
def test_fault():
    os.environ["DEAD"] = "1"
    raise RuntimeError("restart the process")
def test_later(): assert "DEAD" not in os.environ
"""
    outcome = checkOf(
        "--workers=1",
        test_cuda_fault=faulty,
        test_cuda_optional="import sys; sys.modules['scipy'] = None; raise ImportError(\"No module named 'scipy'\")",
        test_cuda_broken="import noSuchPackage",
        test_host="def test_it(): assert False",
    ).attempt("tests")
    assert (outcome.status, outcome.why) == (FAILED, "2 failed, 1 passed, 1 skipped; exit status 1")
    assert "test_fault: RuntimeError: restart the process" in outcome.details
    assert "1 in test_cuda_optional.py: scipy is not installed" in outcome.details


def test_a_run_in_which_every_test_skips_does_not_pass(checkOf):
    assert checkOf(test_cuda_a="import pytest\ndef test_it(): pytest.skip('no')").attempt("tests").status == FAILED


def test_the_stand_in_cannot_pass_for_a_gpu(checkOf, sim, monkeypatch):
    monkeypatch.setenv("PYTEST_PLUGINS", "tests.cudasim.plugin")
    outcome = checkOf(rehearse=False, test_cuda_a="def test_it(): pass").attempt("tests")
    assert outcome.status == FAILED
    assert "It chose the stand-in" in outcome.details


def test_a_part_out_of_time_is_stopped_and_names_the_test_that_hung(checkOf, tmp_path):
    check = checkOf("--limit=1")
    journal = r'["a", "passed", ""]\n["b", "unfinished", ""]\n["cut'
    check.python = [script(tmp_path / "python", f"printf '{journal}' > {tmp_path}/journal; echo $$; exec sleep 600")]
    outcome = check.attempt("tests")
    assert (outcome.status, outcome.why) == (TIMED_OUT, "1 passed, 1 unfinished; stopped after 1 s")
    assert "Running when the part ended:\n\n    b\n" in outcome.details
    with pytest.raises(ProcessLookupError):
        os.kill(int(check.output().split()[-1]), 0)


@pytest.mark.parametrize(
    ("says", "status", "expected", "why"),
    [
        ("ERROR SUMMARY: 0 errors", 0, PASSED, "1 passed; memcheck: ERROR SUMMARY: 0 errors"),
        ("ERROR SUMMARY: 3 errors", 86, FAILED, "3 errors"),
        ("ERROR SUMMARY: 10 errors", 0, FAILED, "10 errors"),
        ("COMPUTE-SANITIZER", 0, FAILED, "no summary"),
        ("Error: Device not supported. Please refer to the manual", 86, NOT_RUN, "does not support this device"),
    ],
)
def test_the_sanitizer_is_believed_only_when_it_says_that_all_is_well(checkOf, tmp_path, says, status, expected, why):
    mock = f"""[ "$GPUBLAS_EXACT_ALLOC" = 1 ] && echo '["a", "passed", ""]' > {tmp_path}/journal
        echo '..========= {says}'; exit {status}"""
    outcome = checkOf(f"--sanitizer={script(tmp_path / 'mock', mock)}").attempt("sanitizer")
    assert outcome.status == expected
    assert why in outcome.why


def test_benchmarks_reach_the_report(checkOf, cuda):
    check = checkOf("--kernels=axpby")
    outcome = check.attempt("kernels")
    assert outcome.status == PASSED, check.output()
    assert "axpby" in outcome.details
    assert checkOf("--steps=nothing").attempt("steps").status == FAILED


def test_benchmarks_that_are_stopped_keep_their_finished_rows(checkOf, tmp_path):
    row = {"name": "embed", "group": "inference", "mode": "", "seconds": 1, "share": 2, "targets": {}}
    saved = json.dumps({"setting": {}, "rows": [row | {"peers": {}, "megabytes": {}, "errors": {}}]})
    hangs = f"""[ $3 = --from ] && exec {sys.executable} "$@"
        echo '{saved}' > {tmp_path}/inference.json; exec sleep 600"""
    check = checkOf("--limit=1")
    check.python = [script(tmp_path / "python", hangs)]
    outcome = check.attempt("inference")
    assert (outcome.status, outcome.why) == (TIMED_OUT, "1 rows; stopped after 1 s; 1 rows above their ceiling")
    assert "| embed " in outcome.details


class Scripted:
    device = "a device"

    def __init__(self, report, statuses):
        self.report, self.statuses, self.seen = report, statuses, {}

    def attempt(self, name):
        self.seen[name] = self.report.read_text()
        return Outcome(self.statuses.get(name, PASSED))


@pytest.mark.parametrize("status", [PASSED, FAILED, TIMED_OUT, NOT_RUN])
def test_later_parts_run_and_the_report_is_true_at_every_moment(tmp_path, status):
    check = Scripted(report := tmp_path / "report.md", {"sanitizer": status})
    assert runParts(check, ["sanitizer", "steps"], report) == (status == PASSED)
    for row in (f"| sanitizer | {status} |", "| steps | passed |", "| tests | not run | 0 | not asked for |"):
        assert row in report.read_text()
    assert "| sanitizer | failed | 0 | the check ended during it |" in check.seen["sanitizer"]
    assert "| steps | not run | 0 | the check ended before it |" in check.seen["sanitizer"]


def wheelIn(folder, name):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", "origin = 'kit'")


def test_a_kit_for_another_python_stops_the_check_with_a_report(tmp_path):
    wheelIn(tmp_path, "lacked")
    (tmp_path / "abi").write_text("cpython-39")
    (tmp_path / "steps.json").write_text("an earlier run's")
    assert main(["--kit", str(tmp_path), "--out", str(tmp_path)]) == 1
    report = (tmp_path / "report.md").read_text()
    assert "the kit is for cpython-39" in report and report.count("setup failed") == len(PARTS)
    assert not (tmp_path / "steps.json").exists()


def test_the_overlay_adds_only_what_is_lacking_and_needs_no_variable(tmp_path, cuda):
    for name in ("lacked", "numpy"):
        wheelIn(tmp_path / "kit", name)
    python = kit.overlay(tmp_path / "python", kit.lacking(tmp_path / "kit"))
    code = """import lacked, numpy, cuda.pathfinder as finder
print(lacked.origin, numpy.__file__, finder.load_nvidia_dynamic_lib("nvrtc").abs_path, sep="\\n")"""
    origin, numpy, nvrtc = subprocess.check_output([python, "-c", code], env={}, text=True).splitlines()
    assert (origin, numpy) == ("kit", sys.modules["numpy"].__file__)
    assert Path(nvrtc).match("nvidia/*/lib/libnvrtc.so.*")


def test_the_kits_setuptools_replaces_the_machines(tmp_path):
    wheelIn(tmp_path / "kit", "setuptools")
    python = kit.overlay(tmp_path / "python", kit.lacking(tmp_path / "kit"))
    assert subprocess.check_output([python, "-c", "import setuptools; print(setuptools.origin)"], text=True) == "kit\n"


def test_a_kit_leaves_out_what_is_assumed_and_replaces_the_old_only_if_it_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(kit, "download", lambda folder: [wheelIn(folder, name) for name in ("pycuda", "numpy")])
    wheelIn(folder := tmp_path / "kit", "old")
    with monkeypatch.context() as patch, pytest.raises(kit.KitError, match="must stay under 10"):
        patch.setattr(kit, "MAX_BYTES", 10)
        kit.gather(folder)
    assert list(map(kit.packageOf, folder.glob("*.whl"))) == ["old"]
    kit.gather(folder)
    assert list(map(kit.packageOf, folder.glob("*.whl"))) == ["pycuda"]


def test_python_is_a_command_or_a_version(tmp_path):
    def found(name):
        command = ["/bin/sh", kit.ROOT / "tests/gpucheck/withpython", name, "-V"]
        done = subprocess.run(command, env={"PATH": str(tmp_path), "HOME": str(tmp_path)}, capture_output=True)
        return done.returncode, done.stdout.decode().strip()

    version = platform.python_version()
    short = version.rpartition(".")[0]
    script(tmp_path / f"python{short}", "exit 127")  # as a shim of pyenv's does
    (folder := tmp_path / ".pyenv/versions" / version / "bin").mkdir(parents=True)
    script(folder / "python3", f'exec "{sys.executable}" "$@"')
    assert found(short) == found(version) == found(str(folder / "python3")) == (0, f"Python {version}")
    assert found("3.1") == (2, "")
