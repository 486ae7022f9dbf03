"""Runs in a new environment that holds gpublas and what it requires: installed.py KERNEL_SOURCE..."""

import importlib
import importlib.metadata
import pkgutil
import re
import sys
from pathlib import Path

import gpublas
import layers
from gpublas import gpuarray

for package in (gpublas, layers):
    folder = Path(package.__file__).parent
    assert folder.is_relative_to(sys.prefix), folder
    assert (folder / "py.typed").is_file(), folder
    for module in pkgutil.iter_modules([str(folder)], f"{package.__name__}."):
        if "._" not in module.name and module.name != "layers.estimators":
            importlib.import_module(module.name)

try:
    importlib.import_module("layers.estimators")
except ImportError as error:
    assert "the sklearn extra" in str(error), error
else:
    raise AssertionError("scikit-learn came with gpublas")

missing = [source for source in sys.argv[1:] if not Path(gpublas.__file__).parent.joinpath(source).is_file()]
assert sys.argv[1:] and not missing, missing

names = [distribution.name for distribution in importlib.metadata.distributions()]
assert not [name for name in names if re.search("cuda|nvidia", name, re.IGNORECASE)], names
assert importlib.metadata.metadata("gpublas")["License-Expression"] == "MIT"
assert "LICENSE" in [file.name for file in importlib.metadata.files("gpublas")]

# A user's kernel is compiled against the installed headers.
x = gpuarray.ones(5)
gpublas.ElementwiseKernel("float *x, float a", "x[i] *= a", "scale")(x, 3)
assert x.get().tolist() == [3] * 5
