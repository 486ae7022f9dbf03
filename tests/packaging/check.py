"""`make package-check`: what a user installs works away from the checkout. `make test` does not collect this file."""

import re
import shutil
import sys
import zipfile

import pytest

from tests.packaging.manylinux import PIP, ROOT, buildWheel, findPython, run

VERSIONS = ("3.11", "3.12", "3.14")
PYTHONS = {version: path for version in VERSIONS if (path := findPython(version))}
EXTRAS = "[models,onnx]"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit. A stale egg-info in the checkout would hide a gap in MANIFEST.in."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", cwd=folder)
    run("git", f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run("git", "checkout-index", "--all", cwd=folder)
    settings = ("-c", "user.name=check", "-c", "user.email=check@example.invalid", "-c", "commit.gpgsign=false")
    run("git", *settings, "commit", "--no-verify", "--message=Snapshot", cwd=folder)
    return folder


class Installation:
    """A new virtual environment, which holds nothing. Beside it lies a copy of the tests, but none of the source."""

    def __init__(self, python, repository, folder):
        self.folder, self.python = folder, folder / "venv/bin/python"
        run(python, "-m", "venv", "--without-pip", "venv", cwd=folder)
        shutil.copytree(repository / "tests", folder / "tests")
        shutil.copy(repository / "pyproject.toml", folder)

    def install(self, *requirements):
        run(*PIP, "--python", self.python, "install", "--no-compile", *requirements, cwd=self.folder)

    def run(self, *arguments, **variables):
        return run(self.python, *arguments, cwd=self.folder, GPUBLAS_CACHE_DIR=str(self.folder / "cache"), **variables)

    def checkPackage(self):
        sources = [path.relative_to(ROOT) for path in (ROOT / "cu").rglob("*") if path.suffix in (".cu", ".cuh", ".h")]
        self.run("-m", "tests.packaging.installed", *sources)
        self.install("scikit-learn")  # the demo's data
        self.run("-c", "from layers.estimators import NeuralClassifier; NeuralClassifier().fit([[0], [1]], [0, 1])")
        output = self.run(shutil.copy(ROOT / "examples/digits.py", self.folder))
        assert float(re.fullmatch(r"device: cpu, held-out accuracy: ([\d.]+)%\n", output)[1]) >= 96

    def checkExtras(self):
        self.install("onnxruntime")
        self.run("-m", "tests.packaging.extras", HF_HUB_CACHE=str(self.folder / "hub"), HF_HUB_OFFLINE="1")

    def checkInterrupts(self):
        self.install("pytest")
        self.run("-m", "pytest", "-p", "tests.onebackend", "--backend=cpu", "tests/faults/test_interrupts.py")


def test_some_python_is_found():
    assert PYTHONS, f"this check needs Python {' or '.join(VERSIONS)}"


@pytest.mark.parametrize("version", VERSIONS[::-1])  # the longest first
def test_a_manylinux_wheel_built_from_the_sdist(version, repository, tmp_path):
    if version not in PYTHONS:
        pytest.skip(f"no Python {version} is on the PATH, or among pyenv's or uv's")
    wheel = buildWheel(PYTHONS[version], repository, tmp_path)
    assert re.fullmatch(rf"gpublas-.*-cp{version.replace('.', '')}-manylinux.*\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:  # a library that auditwheel had to add would be in gpublas.libs
        assert {re.match(r"[\w.]+", name)[0] for name in archive.namelist() if name[-1] != "/"} == {"gpublas", "layers"}

    installation = Installation(PYTHONS[version], repository, tmp_path)
    installation.install(wheel)
    installation.checkPackage()
    if version == max(PYTHONS):
        installation.install(f"{wheel}{EXTRAS}")
        installation.checkExtras()
    if version == "3.14":  # it looks for Ctrl-C in places where the others do not
        installation.checkInterrupts()


def test_an_install_from_git_with_the_extras(repository, tmp_path):
    installation = Installation(next(iter(PYTHONS.values()), sys.executable), repository, tmp_path)
    url = repository.as_uri().replace("file://", "git+file://localhost")  # older pips need a host after a name
    installation.install(f"gpublas{EXTRAS} @ {url}")
    installation.checkPackage()
    installation.checkExtras()
