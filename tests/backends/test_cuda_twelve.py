"""CUDA 12, and the older drivers and GPUs that it serves. `make test-cuda12` runs what needs its packages."""

import os
import re
import subprocess
import sys

import pytest

from gpublas._backends import buildpycuda
from gpublas._backends.cuda import compiler, probe
from tests.backends.test_cuda_kernels import FILES, framesOf
from tests.support import ROOT, python

MAIN = "import runpy; runpy.run_module('gpublas', run_name='__main__')"


@pytest.fixture
def major(cuda):
    return int(compiler.version().partition(".")[0])


@pytest.mark.parametrize("file", FILES)
def test_every_kernel_compiles_for_a_v100(major, file):
    if major != 12:
        pytest.skip("only CUDA 12 compiles for sm_70")
    assert framesOf(file, 70, True)


def test_a_v100_trains_with_cuda_12_and_is_pointed_to_it_by_13(sim, major):
    v100 = {"GPUBLAS_DEVICE": "cuda", "CUDASIM_ARCHITECTURE": "70"}
    report = python(MAIN, check=major == 12, **v100).stdout
    if major == 12:
        assert "compute capability: 7.0" in report
        printed = python((ROOT / "examples/digits.py").read_text(), check=False, **v100).stdout
        assert float(re.search(r"device: cuda:0, held-out accuracy: (.*)%", printed)[1]) > 95
    else:
        assert re.search(r"needs 7\.5.*\[cuda12\]", report)


def test_the_advice_agrees_with_the_compiler(major):
    assert probe.TOOLKITS[major].architecture == max(probe.MIN_ARCHITECTURE, min(compiler.architectures()))


def test_pycuda_is_built_for_the_oldest_driver_and_the_extras_fit_the_packages(sim, major):
    assert f"{min(probe.TOOLKITS)}.0" == buildpycuda.HEADERS
    sim.configure(architecture=90, driverVersion=13000)
    assert probe.fittingToolkit() == major
    if major == 12:
        python("import pycuda.driver; assert pycuda.driver.get_version() == (12, 0, 0)")


def test_the_first_driver_of_the_compilers_major_version_serves_and_an_older_one_does_not(sim, major):
    report = python(MAIN, GPUBLAS_DEVICE="cuda", CUDASIM_DRIVER_VERSION=f"{major}000").stdout
    assert f"driver:             CUDA {major}.0" in report and "small product:      right" in report
    refused = python(MAIN, check=False, GPUBLAS_DEVICE="cuda", CUDASIM_DRIVER_VERSION=f"{major - 1}080")
    assert refused.returncode == 1 and f"needs {major}.0; update the driver" in refused.stdout


def test_the_stand_in_withholds_functions_newer_than_its_driver(sim):
    script = "from cuda.bindings import driver"
    script += "; print(driver.cuGetProcAddress(b'cuInit', 12040, 0)[0].name)"
    answers = [python(script, CUDASIM_DRIVER_VERSION=version).stdout.strip() for version in ("12030", "12040")]
    assert answers == ["CUDA_ERROR_INVALID_VALUE", "CUDA_SUCCESS"]


@pytest.mark.parametrize(("driver", "architecture"), [("12040", "90"), ("13000", "70"), ("13000", "90")])
def test_make_chooses_the_extra(sim, major, driver, architecture):
    suffix = "" if (driver, architecture, major) == ("13000", "90", 13) else "12"
    variables = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "CUDA_MAJOR")}
    variables |= {"CUDASIM_DRIVER_VERSION": driver, "CUDASIM_ARCHITECTURE": architecture, "PYTHONPATH": str(ROOT)}
    command = ["make", "--dry-run", "gpu-install", f"PYTHON={sys.executable}"]
    assert f'pip install ".[cudnn{suffix}]"' in subprocess.check_output(command, cwd=ROOT, env=variables, text=True)
