"""What pytest does differently under `make gpu-check`. No other run loads it, so no other run gains its skips."""

import json
import os
import re
from importlib.util import find_spec

import pytest

OPTIONAL = ("scipy", "sklearn", "matplotlib", "pandas", "tokenizers", "jinja2", "huggingface_hub")
OPTIONAL += ("onnx", "onnxruntime", "array_api_strict")
DEAD_CONTEXT = "restart the process"  # in the DeviceError of every call after a kernel's fault
FAULTED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--journal", help="a file that gets a line of JSON as each test starts and ends")
    parser.addoption("--needs-gpu", action="store_true", help="refuse to fall back to the stand-in")


def pytest_sessionstart(session):
    from tests.cudasim.plugin import PROBLEM, SIM  # not before conftest.py has registered it

    config = session.config
    if config.option.needs_gpu and (SIM in config.stash or PROBLEM in config.stash):
        raise pytest.UsageError(f"pytest finds no usable GPU. {config.stash.get(PROBLEM, 'It chose the stand-in.')}")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Journal(config.option.journal))


def concernsCuda(item):
    if item.path.parent.name == "cudasim":
        return False
    device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
    return device == "cuda" or "cuda" in item.fixturenames or item.path.name.startswith("test_cuda_")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not concernsCuda(item)])
    items[:] = filter(concernsCuda, items)


def skipIfLacking(report, path):
    """Turns a failure to import an optional package, here or in a subprocess, into a skip."""
    if report.failed:
        for name in re.findall(r"(?m)^E .*No module named '(\w+)'", report.longreprtext):
            if name in OPTIONAL and not find_spec(name):
                report.outcome, report.longrepr = "skipped", (str(path), 0, f"{name} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return skipIfLacking((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    if call.excinfo and DEAD_CONTEXT in str(call.excinfo.value):
        item.stash[FAULTED] = True
    return skipIfLacking((yield), item.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    result = yield
    if FAULTED in item.stash and hasattr(item.config, "workerinput"):
        os._exit(1)  # xdist starts a new worker, where this one would fail every test that it had left
    return result


class Journal:
    """Written as the run goes, so that one that is stopped still says how far it came."""

    def __init__(self, path):
        self.path = path

    def write(self, test, outcome, reason=""):
        with open(self.path, "a") as file:
            print(json.dumps([test, outcome, reason]), file=file)

    def pytest_runtest_logstart(self, nodeid):
        self.write(nodeid, "unfinished")

    def pytest_runtest_logreport(self, report):
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            lines = (crash.message if crash else report.longreprtext).strip().splitlines() or [""]
            self.write(report.nodeid, "failed", lines[0 if crash else -1][:200])
        elif report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
            self.write(report.nodeid, "skipped", reason.removeprefix("Skipped: "))
        elif report.when == "call":
            self.write(report.nodeid, "passed")

    pytest_collectreport = pytest_runtest_logreport
