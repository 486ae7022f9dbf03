"""`make wheel`: builds a manylinux wheel in dist/, for the Python that is named by its command or by its version."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAX_WHEEL_BYTES = 10_000_000
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")

# A wheel holds every instruction set, whatever has been chosen for the checkout.
DROPPED = ("PYTHON", "GIT_DIR", "GIT_INDEX", "GIT_WORK", "GPUBLAS_BUILD_ISA", "GPUBLAS_PORTABLE_WIDTHS")
ENVIRONMENT = {
    **{name: text for name, text in os.environ.items() if not name.startswith(DROPPED)},
    # Every build shares the checkout's objects, so only the files that include Python.h are compiled again.
    "GPUBLAS_BUILD_CACHE": str(Path(os.environ.get("GPUBLAS_BUILD_CACHE") or ROOT / "build/objects").resolve()),
    "GPUBLAS_DEVICE": "auto",
}


class PackagingError(Exception):
    pass


def run(*command, cwd, **variables):
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True)
    if done.returncode:
        raise PackagingError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def findPython(name):
    """Its path, or "" if there is none."""
    command = ["sh", ROOT / "tests/gpucheck/withpython", name, "-c", "import sys; print(sys.executable)"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def buildWheel(python, checkout, folder):
    """Returns the wheel's path in `folder`. It is built from the sdist, so no stale file of build/ gets into it."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        script = "import sys, setuptools.build_meta as backend; backend.build_sdist(sys.argv[1])"
        run(sys.executable, "-c", script, work, cwd=checkout)
        with tarfile.open(*work.glob("*.tar.gz")) as archive:  # or pip might answer from its cache of wheels
            archive.extractall(work / "source", filter="data")
        run(*PIP, "--python", python, "wheel", "--no-deps", *(work / "source").iterdir(), cwd=work)

        # auditwheel gives it the oldest tag that its symbols allow. It needs patchelf, which lies beside this Python.
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        run(sys.executable, "-m", "auditwheel", "repair", *work.glob("*.whl"), cwd=work, PATH=path)
        (wheel,) = work.glob("wheelhouse/*.whl")
        if (size := wheel.stat().st_size) >= MAX_WHEEL_BYTES:
            raise PackagingError(f"it takes {size:,} bytes, and must stay under {MAX_WHEEL_BYTES:,}")
        print(f"{wheel.name}: {size / 1e6:.1f} MB")
        folder.mkdir(exist_ok=True)
        return Path(shutil.move(wheel, folder / wheel.name))


if __name__ == "__main__":
    try:
        if sys.platform != "linux":
            raise PackagingError("manylinux is for Linux; here, use `pip wheel --no-deps .`")
        if not (found := findPython(sys.argv[1])):
            raise PackagingError(f"Python {sys.argv[1]!r} was not found; give its path: PYTHON=/path/to/python")
        buildWheel(found, ROOT, ROOT / "dist")
    except PackagingError as error:
        sys.exit(f"Cannot make the wheel: {error}")
