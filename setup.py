"""Builds the C++ extensions. The rest of the package is described in pyproject.toml."""

import runpy
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

if sys.platform == "win32":
    sys.exit("gpublas does not build on Windows itself: install it in WSL, the Windows Subsystem for Linux")

# Run by path, because importing it would import gpublas, which is not built yet.
toolchain = runpy.run_path("gpublas/_backends/cpu/toolchain.py")
BUILDERS = {"gpublas._core._dispatch": "buildDispatch", "gpublas._backends.cpu._native": "build"}


class BuildNative(build_ext):
    def build_extension(self, ext):
        toolchain[BUILDERS[ext.name]](Path(self.get_ext_fullpath(ext.name)))

    def copy_file(self, infile, outfile, *args, **kwargs):
        """`--inplace` copies through this, perhaps while another process imports the extension."""
        toolchain["install"](Path(infile), Path(outfile))
        return outfile, True


setup(
    packages=[*find_packages(include=["gpublas", "gpublas.*", "layers", "layers.*"]), "gpublas.cu"],
    package_dir={"gpublas.cu": "cu"},
    package_data={
        "": ["py.typed", "*.pyi"],
        "gpublas.cu": ["**/*.cu", "**/*.h", "**/*.cuh"],
        # For compiling users' kernels, and for reading the fields of the fused ones.
        "gpublas._backends.cpu": ["native/**/*.h", "native/unit.cpp", "native/fused/*.cpp"],
    },
    include_package_data=False,
    ext_modules=[Extension(name, sources=[]) for name in BUILDERS],
    cmdclass={"build_ext": BuildNative},
)
