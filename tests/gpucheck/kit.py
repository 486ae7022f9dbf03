"""Gathers the wheels that a machine with a GPU and no network lacks, for the Python that runs this."""

import importlib.metadata
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KIT = ROOT / "build/gpu-kit"
MAX_BYTES = 60_000_000
ABI = sysconfig.get_config_var("SOABI")
ASSUMED = ("numpy", "pytest")  # of what the wanted packages pull in
ALWAYS = ("setuptools",)  # the machine's own is often too old to read pyproject.toml


class KitError(Exception):
    pass


def packageOf(wheel):
    return wheel.name.partition("-")[0]


def download(folder):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extra = settings["project"]["optional-dependencies"]["cuda"]
    # SciPy is the reference for the tests of activations, costs and random numbers.
    wanted = [*(line for line in extra if line.startswith("scikit-cuda")), "pytest-xdist", "scipy"]
    wanted += settings["build-system"]["requires"]
    subprocess.run([sys.executable, ROOT / "gpublas/_backends/buildpycuda.py", "--wheel-dir", folder], check=True)
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    subprocess.run([*pip, "--dest", folder, *folder.glob("pycuda-*.whl"), *wanted], check=True)


def gather(kit):
    """Replaces `kit` once the new one is whole, and returns its size in bytes."""
    kit.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kit.parent) as work:
        fresh = Path(work, "kit")
        fresh.mkdir()
        download(fresh)
        for wheel in fresh.glob("*.whl"):
            if packageOf(wheel) in ASSUMED:
                wheel.unlink()
        (fresh / "abi").write_text(ABI)
        size = sum(file.stat().st_size for file in fresh.iterdir())
        if size >= MAX_BYTES:
            raise KitError(f"it takes {size:,} bytes, and must stay under {MAX_BYTES:,}")
        shutil.rmtree(kit, ignore_errors=True)
        fresh.rename(kit)
    return size


def isUsable(package):
    return package not in ALWAYS and any(importlib.metadata.distributions(name=package))


def lacking(kit):
    """The kit's wheels of packages that this Python does not have, or may have too old."""
    wheels = [wheel for wheel in kit.glob("*.whl") if not isUsable(packageOf(wheel))]
    if wheels and (kit / "abi").exists() and (abi := (kit / "abi").read_text()) != ABI:
        version = sysconfig.get_python_version()
        raise KitError(f"the kit is for {abi}, and this is {ABI}: run `make gpu-kit PYTHON={version}` again")
    return sorted(wheels)


def overlay(folder, wheels):
    """Makes a Python in `folder` that has this one's packages and the wheels. It needs no pip, and no network.

    PYTHONPATH would not do, since some tests give their subprocesses another. Nor would a virtual environment's
    system packages, which are those of the base interpreter when this Python is itself in a virtual environment.
    """
    venv.create(folder, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(packages)
    inherited = [path for path in sys.path if path and Path(path) != ROOT]
    sites = {*site.getsitepackages(), site.getusersitepackages()}  # the folders whose .pth files count
    lines = [f"import site; site.addsitedir({path!a})" if path in sites else path for path in inherited]
    (packages / "machine.pth").write_text("".join(f"{line}\n" for line in lines))
    # cuda-pathfinder looks for cuBLAS and NVRTC in site-packages itself, and not along sys.path.
    if nvidia := next((found for path in inherited if (found := Path(path, "nvidia")).is_dir()), None):
        (packages / "nvidia").symlink_to(nvidia)
    return folder / "bin/python"


if __name__ == "__main__":
    try:
        print(f"{KIT.relative_to(ROOT)}: {gather(KIT) / 1e6:.1f} MB for {ABI}. Take it along with the checkout.")
    except (KitError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Cannot make the kit: {error}")
