"""`make sanitize`: the native code under the sanitizers, in a copy of the checkout. It needs what the stand-in needs.

pool   the thread pool under ThreadSanitizer
cpu    both extensions under AddressSanitizer and UndefinedBehaviorSanitizer, with exact-size allocations
cuda   the kernels of cu/ under the stand-in's own checks, with exact-size allocations and the sanitized extensions

Each part starts with planted faults, and fails unless they are reported.
"""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import time

from gpublas._backends.cpu import toolchain
from tests.cudasim import build as standin
from tests.support import ROOT

COPY = ROOT / "build/sanitize"
COPIED = ("bench", "cu", "examples", "gpublas", "layers", "tests", "pyproject.toml", "setup.py", "README.md", "LICENSE")

BUILD_SETTINGS = {
    "CXX": "g++",  # whose run-time library the stand-in preloads
    # Checks by call, not inline, compile faster.
    "CXXFLAGS": "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    " --param=asan-instrumentation-with-call-threshold=0",
    "GPUBLAS_BUILD_ISA": "avx2",
    "GPUBLAS_PORTABLE_WIDTHS": "1",  # AddressSanitizer cannot see the masked loads of the real instructions
    "GPUBLAS_BUILD_CACHE": os.path.abspath(os.environ.get("GPUBLAS_BUILD_CACHE") or ROOT / "build/objects"),
}

# tests/test_bench.py sees to it that these cases launch every kernel.
EVERY_KERNEL = "tests/test_bench.py::test_case_matches_its_reference"
# No test here may fork, since a child could inherit a lock of the sanitizer's allocator, or count on pooled memory.
CPU_TESTS = [
    EVERY_KERNEL,
    "tests/test_bench.py::test_every_kernel_is_timed",  # without the fused forms too
    "tests/arrays/test_array.py",
    "tests/arrays/test_random.py",
    "tests/arrays/test_sorting.py",
    "tests/backends/test_cpu_gemm.py::testEveryTileShape",
    "tests/backends/test_cpu_gemm.py::testRandomShapesAndOptions",
    "tests/backends/test_cpu_gemm.py::testBatches",
    "tests/blas",
    "tests/extend/test_dlpack.py",
    "tests/faults/test_interrupts.py::test_a_users_handler_runs_once_and_afterwards",
    "tests/layers/test_attention.py::test_the_fused_kernel_agrees_with_the_composite",
    "tests/layers/test_attention.py::test_bfloat16_with_odd_sizes",
    "tests/layers/test_convolution.py",
    "tests/layers/test_costs.py",
    "tests/layers/test_ctc.py",
    "tests/layers/test_embedder.py",
    "tests/layers/test_lines.py",
    "tests/layers/test_norms.py",
    "tests/layers/test_optimizers.py",
    "tests/layers/test_pooling.py",
    "tests/layers/test_rnn_fused.py",
    "tests/layers/test_table.py::test_forward_and_backward",
    "tests/layers/test_table.py::test_batch_of_one",
    "tests/maths",
    "tests/record/test_record.py",
    "tests/stress/test_views.py",
]
CPU_LEFT_OUT = ["other_widths", "pytorch"]  # slow to start, and they add nothing here
CUDA_TESTS = [EVERY_KERNEL, "tests/arrays/test_sorting.py::test_lengths_round_each_change_of_method"]


@functools.cache
def fixedAddresses():
    """A prefix for commands. Older sanitizers crash at random where the kernel randomises 32 address bits."""
    prefix = ["setarch", "--addr-no-randomize"]
    if shutil.which("setarch") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
        return prefix
    print("sanitize: setarch is missing or refused. If a sanitizer crashes as it starts, set vm.mmap_rnd_bits to 28.")
    return []


def run(command, variables, *, planted=""):
    """Exits unless the command succeeds, or for a planted fault, unless it fails with that report."""
    command = [*fixedAddresses(), *map(str, command)]
    done = subprocess.run(command, cwd=COPY, env=variables, capture_output=bool(planted), text=True, errors="replace")
    if planted and not (done.returncode and planted in done.stderr):
        sys.exit(f"{done.stdout}{done.stderr}\nA planted fault did not fail with {planted!r}: {' '.join(command)}")
    if done.returncode and not planted:
        sys.exit(f"Failed with status {done.returncode}: {' '.join(command)}")


def copyCheckout():
    shutil.rmtree(COPY, ignore_errors=True)
    COPY.mkdir(parents=True)
    for name in COPIED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, COPY / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
        else:
            shutil.copy(ROOT / name, COPY)


@functools.cache
def sanitizedExtensions():
    """Builds them, and gives the environment in which Python can load them."""
    variables = standin.environment(os.environ | {"CUDASIM_SANITIZE": "1"})
    run([sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"], os.environ | BUILD_SETTINGS)
    variables.pop("GPUBLAS_ISA", None)
    return variables | {
        "ASAN_OPTIONS": variables["ASAN_OPTIONS"] + ":allocator_may_return_null=1:malloc_context_size=4",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "GPUBLAS_EXACT_ALLOC": "1",
        "PYTHONMALLOC": "malloc",  # so that Python's objects have guards too
        "PYTHONPATH": str(COPY),
    }


def pytest(backend, *arguments, planted=""):
    # A report ends the process, and would be lost with it if pytest captured the descriptor.
    options = ["-q", "--capture=sys", "-p", "no:cacheprovider", "-p", "tests.onebackend", f"--backend={backend}"]
    run([sys.executable, "-m", "pytest", *options, *arguments], sanitizedExtensions(), planted=planted)


def pool(_):
    sources = ["tests/sanitize/pool.cpp", toolchain.NATIVE / "threads.cpp", toolchain.NATIVE / "memory.cpp"]
    flags = ["-std=c++17", "-O1", "-g", "-Wall", "-pthread", "-fsanitize=thread", "-iquote", toolchain.NATIVE]
    variables = os.environ | {"TSAN_OPTIONS": "halt_on_error=1"}
    run(["g++", *flags, *sources, "-o", "pool"], variables)
    run(["./pool", "race"], variables, planted="ThreadSanitizer: data race")
    run(["./pool"], variables)


def cpu(options):
    pytest("cpu", "tests/sanitize/planted.py::test_overrun", planted="AddressSanitizer: heap-buffer-overflow")
    pytest("cpu", "tests/sanitize/planted.py::test_misalignment", planted="misaligned address")
    pytest("cpu", *CPU_TESTS, "-k", f"not ({' or '.join(CPU_LEFT_OUT)})", *options)


def cuda(options):
    pytest("cuda", "tests/sanitize/planted.py::test_overrun", planted="is outside its allocation")
    pytest("cuda", "tests/sanitize/planted.py::test_misalignment", planted="is misaligned")
    pytest("cuda", *CUDA_TESTS, *options)


PARTS = {"pool": pool, "cpu": cpu, "cuda": cuda}


def main():
    parser = argparse.ArgumentParser(
        prog="make sanitize", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--part", action="append", choices=PARTS, help="only this part; other options go to pytest")
    known, options = parser.parse_known_args()
    copyCheckout()
    for name in known.part or PARTS:
        start = time.monotonic()
        try:
            PARTS[name](options)
        except standin.Unavailable as reason:
            sys.exit(f"The sanitizers need the stand-in, which cannot be built: {reason}")
        print(f"sanitize: {name} is clean ({time.monotonic() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
