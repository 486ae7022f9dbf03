"""The other tests run on the processor's widest instruction set. These repeat a few on the narrower ones."""

import os
import subprocess
import sys

import pytest

from gpublas._backends.cpu import _native
from tests.support import ROOT

SELECTION = [
    "tests/test_bench.py::test_case_matches_its_reference",  # every kernel
    "tests/blas/test_reductions.py",
    "tests/arrays/test_array.py::test_every_half_value_and_tie_converts_as_in_numpy",
    "tests/arrays/test_random.py::test_the_stream_is_philox",
    "tests/record/test_chains.py::test_no_kernels_bits_depend_on_where_a_tile_ends",
    "tests/layers/test_attention.py::test_the_fused_kernel_agrees_with_the_composite",
    "tests/layers/test_convolution.py::test_the_direct_form_agrees_with_the_composite",
    "tests/layers/test_convolution.py::test_the_cpus_max_pooling_agrees_with_the_kernels",
    "tests/layers/test_convolution_cpu.py::test_each_way_is_right",
    "tests/layers/test_convolution_cpu.py::test_winograd_is_as_accurate_as_the_other_ways",
    "tests/layers/test_lines.py",
    "tests/maths/test_lengths.py::test_nonzero",
    "tests/layers/test_rnn_fused.py::test_fused_agrees_with_the_composite",
]


@pytest.mark.parametrize("isa", _native.instructionSets()[1:])
def test_a_narrower_instruction_set(isa):
    options = ["-q", "-p", "no:cacheprovider", "-p", "tests.onebackend", "--backend=cpu"]
    command = [sys.executable, "-m", "pytest", *options, *SELECTION]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"GPUBLAS_ISA": isa}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
