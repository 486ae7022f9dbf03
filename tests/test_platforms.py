"""What macOS and Windows need, as far as stand-ins for their tools and system calls can show it."""

import errno
import fcntl
import os
import stat
import sys
import sysconfig

import pytest

from gpublas._backends.cpu import toolchain
from layers import Linear
from tests.support import ROOT, python

# A compiler and a lipo. Each output holds a line with the arguments that made it, and then the outputs that went in.
TOOL = """#!/bin/sh
[ "$1" = --version ] && exit
for output; do :; done
echo "$@" > "$output"
for input; do
    case $input in "$output") ;; *.o | *.so) cat "$input" >> "$output" ;; esac
done
"""


@pytest.fixture
def buildOnMac(tmp_path, monkeypatch):
    """Builds a project of one kernel file, and returns the commands that went into the extension."""
    for name in ("c++", "lipo"):
        (tmp_path / name).write_text(TOOL)
        (tmp_path / name).chmod(0o755)
    for source in (toolchain.UNIT, toolchain.KERNELS / "kernel.cu"):
        (tmp_path / source).parent.mkdir(parents=True)
        (tmp_path / source).touch()
    for name in ("CXX", "CXXFLAGS", "ARCHFLAGS", "GPUBLAS_BUILD_CACHE", "GPUBLAS_BUILD_ISA", "GPUBLAS_PORTABLE_WIDTHS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "platform", "darwin")

    def build(pythonsTarget="12.0", **variables):
        monkeypatch.setattr(sysconfig, "get_config_var", {"MACOSX_DEPLOYMENT_TARGET": pythonsTarget}.get)
        for name, text in variables.items():
            monkeypatch.setenv(name, text)
        toolchain.build(tmp_path / "extension")
        return (tmp_path / "extension").read_text().splitlines()

    return build


@pytest.mark.parametrize("machines", [["arm64"], ["x86_64"], ["arm64", "x86_64"]], ids="+".join)
def test_archflags_choose_the_processors_and_their_instruction_sets(buildOnMac, machines):
    commands = buildOnMac(ARCHFLAGS=" ".join(f"-arch {machine}" for machine in machines))
    assert commands[0].startswith("-create") == (len(machines) == 2)
    for machine in ("arm64", "x86_64"):
        own = "\n".join(command for command in commands if command.startswith(f"-arch {machine} "))
        assert own.count("-bundle") == own.count("-DGB_ISA=baseline") == (machine in machines)
        assert ("-mavx2" in own) == (machine == "x86_64" and machine in machines)


def test_the_deployment_target_reaches_every_command_and_the_caches_keys(buildOnMac):
    for pythons, asked, used in [("12.0", "", "12.0"), ("12.0", "11.3", "11.3"), ("10.9", "", "10.15"), (14, "", "14")]:
        commands = buildOnMac(pythons, MACOSX_DEPLOYMENT_TARGET=asked)
        assert len(commands) > 1 and all(f"-mmacosx-version-min={used} " in command for command in commands)


@pytest.mark.parametrize("failure", [None, errno.ENOTSUP, errno.EIO])
def test_a_save_on_macos_flushes_the_drives_cache(tmp_path, monkeypatch, failure):
    calls, path = [], tmp_path / "weights"

    def note(call, descriptor):
        calls.append((call, "folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file"))

    def control(descriptor, command):
        if failure:
            raise OSError(failure, os.strerror(failure))
        note(command, descriptor)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: note("plain", descriptor))
    if failure == errno.EIO:
        with pytest.raises(OSError, match="Input/output error"):
            Linear(1, 1).save(path)
        assert not calls and not path.exists()
    else:
        Linear(1, 1).save(path)
        assert calls == [("plain" if failure else "full", kind) for kind in ("file", "folder")]


def test_windows_gets_one_line_that_names_wsl(monkeypatch):
    monkeypatch.chdir(ROOT)
    script = "import runpy, sys, setuptools.command.build_ext; sys.platform = 'win32'; runpy.run_path('setup.py')"
    done = python(script, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "WSL" in line
