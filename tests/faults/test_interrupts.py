"""Ctrl-C, as a real SIGINT."""

import gc
import inspect
import os
import re
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import gpublas
import layers
from gpublas import gpuarray, memPool, profile, random
from gpublas._core import tape
from gpublas._core.device import deviceOf, scopedDevice
from gpublas._interrupts import uninterrupted
from layers import inference, loadCheckpoint, predict, saveCheckpoint
from layers._core.inference import inferring
from tests.faults.training import NETWORKS, PHASES, Training, assertLayersSurvive, history, usedBytes
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True)
def _usualHandler():
    """A job in the background of a shell starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interruptedAt(nth, work):
    """Sends SIGINT at the nth place where Python looks for one: as a function starts, or a built-in one returns.

    Returns the KeyboardInterrupt, whose traceback keeps frames alive as a prompt does, or None if `work` ends sooner.
    """
    places, sent = count(1), []

    def watch(frame, event, argument):
        closing = event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR  # perhaps; Python does not look then
        if event in ("call", "c_return") and not closing and next(places) == nth:
            sys.setprofile(None)
            sent.append(True)
            signal.raise_signal(signal.SIGINT)

    gc.disable()  # other libraries' destructors would swallow it
    try:
        sys.setprofile(watch)
        work()
        sys.setprofile(None)
    except KeyboardInterrupt as interrupt:
        return interrupt
    finally:
        sys.setprofile(None)
        gc.enable()
    assert not sent, f"the interrupt at place {nth} was swallowed"
    return None


def assertNothingIsLeftBehind(takesAnotherLock=lambda: None):
    assert not tape.watchers and scopedDevice.get() is None
    device = deviceOf(None)
    pool = device.pool
    held = sum(size * len(addresses) for shelf in (pool.held, pool.returned) for size, addresses in shelf.items())
    assert pool.reserved == pool.used + held

    def takesEveryLock():
        memPool.getStats(device=device.name)
        random.uniform(size=1, device=device.name).get()
        takesAnotherLock()

    thread = threading.Thread(target=takesEveryLock, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize("phase", PHASES)
def test_a_step_is_whole_or_not_begun_and_training_goes_on(device, phase):
    recorded, done = PHASES[phase]
    states = history(done + 5)
    gc.collect()
    before, outcomes = usedBytes(), set()
    stride = {"capture": 1, "replay": 1, "expiry": 37, "passes": 37}.get(phase, 7)
    stride *= 1 if device == "cpu" else 13  # the stand-in is slow
    for nth in count(1, stride):
        training = Training(recorded).steps(done)
        if not (interrupt := interruptedAt(nth, training.steps)):
            break
        assertNothingIsLeftBehind()
        outcomes.add(made := states.index(training.state()))
        assert training.steps(3).state() == states[made + 3]
    del training, interrupt
    gc.collect()
    assert done in outcomes and outcomes <= {done, done + 1} and usedBytes() == before


@pytest.mark.parametrize("kind", NETWORKS)
def test_other_layers_survive_an_interrupt_at_every_place(kind):
    assertLayersSurvive(kind, interruptedAt, 2)


def test_a_profiled_replay_is_whole_or_not_begun():
    states = history(4)
    for nth in count(1, 11):
        training = Training(recorded=True).steps(3)
        with profile():
            if not interruptedAt(nth, training.steps):
                break
        assert training.state() in states[3:]
    assert nth > 50


def test_every_place_in_an_update(device):
    states, outcomes = history(2), set()
    for nth in count(1):
        training = Training().steps()
        training.net.backward(training.cost(training.net(training.x), training.y)[1])
        if not interruptedAt(nth, training.optimizer.update):
            break
        outcomes.add(states.index(training.state()))
    assert outcomes == {1, 2}


def test_allocating_freeing_borrowing_drawing_and_profiling(device):
    def work():
        with profile():
            x = random.uniform(size=100)
        gpuarray.from_dlpack(x)
        del x
        memPool.freeHeld()

    work()
    for nth in count(1):
        if not (interrupt := interruptedAt(nth, work)):  # noqa: F841
            break
        assertNothingIsLeftBehind()
    assert nth > 50


SENDER = """
import os, random, signal, sys, time
for _ in sys.stdin:
    time.sleep(random.uniform(0, 5e-4))
    os.kill(int(sys.argv[1]), signal.SIGINT)
"""


def emptyBlocks():
    with profile(), inference():
        pass


@pytest.mark.parametrize("kind", ["blocks", "draws", "replays"])
def test_interrupts_at_random_moments_leave_nothing_on(device, kind):
    """Python itself chooses where these land. In 3.14 that may be between `__enter__` and the block."""
    x, double = gpuarray.ones(1), gpublas.record(lambda x: x * 2)
    work = {"blocks": emptyBlocks, "draws": lambda: random.uniform(size=1), "replays": lambda: double(x)}[kind]
    for _ in range(4):
        work()
    gc.collect()
    gc.disable()
    command = [sys.executable, "-S", "-c", SENDER, str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as sender:
        try:
            for _ in range(150):
                with pytest.raises(KeyboardInterrupt):
                    sender.stdin.write(b"\n")
                    deadline = time.monotonic() + 60
                    while time.monotonic() < deadline:
                        work()
        finally:
            gc.enable()
    assert not inferring.get()
    assertNothingIsLeftBehind(double.reset)


def test_no_lock_is_of_the_kind_that_python_3_14_can_leave_held():
    """The test above shows such a lock only on that Python, and only if its loops take it."""
    sources = [path for package in (gpublas, layers) for path in Path(package.__file__).parent.rglob("*.py")]
    pattern = r"\b(threading\.|_thread\.|from threading import .*\b)(R?Lock|Condition|Semaphore)\b"
    assert [path.name for path in sources if re.search(pattern, path.read_text("utf-8"))] == ["_interrupts.py"]


def test_a_prediction_gives_the_mode_back():
    net, x = Training().net, np.ones((4, 6), np.float32)
    for nth in count(1):
        if not (interrupt := interruptedAt(nth, lambda: predict(net, x))):  # noqa: F841
            break
        assert net.train and all(layer.train for layer in net)
    assert nth > 50


def test_a_load_is_whole_or_not_begun(tmp_path):
    saved = Training().steps(2)
    saveCheckpoint(tmp_path / "file", saved.net, saved.optimizer)
    loadCheckpoint(tmp_path / "file", saved.net, saved.optimizer)
    for nth in count(1, 29):
        fresh = Training()
        whole = fresh.state(), saved.state()
        if not interruptedAt(nth, lambda: loadCheckpoint(tmp_path / "file", fresh.net, fresh.optimizer)):  # noqa: B023
            break
        assert fresh.state() in whole
    assert nth > 50


def test_a_users_handler_runs_once_and_afterwards():
    events = []
    signal.signal(signal.SIGINT, lambda *_: events.append("handler"))

    @uninterrupted
    def work():
        signal.raise_signal(signal.SIGINT)
        events.append("work")

    work()
    gpublas.synchronize()
    signal.raise_signal(signal.SIGINT)
    assert events == ["work", "handler", "handler"]


LONG_RUN = """
import signal
import numpy as np
from layers import Trainer
from tests.faults.training import Training

signal.signal(signal.SIGINT, signal.default_int_handler)
training = Training()
announce = lambda epoch, error: epoch == 3 and print("running", flush=True)
trainer = Trainer(training.net, training.cost, training.optimizer, 4, shuffle=False, callback=announce)
try:
    trainer.trainFromHost(np.tile(training.x.get(), (8, 1)), np.tile(training.y.get(), 8), 10**9)
except KeyboardInterrupt:
    made = int(training.optimizer._stateArrays()["step"])
    print(made >= 24, training.steps().state() == Training(recorded=True).steps(made + 1).state())
"""


def test_ctrl_c_from_outside_ends_a_long_run_between_updates(device):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", LONG_RUN], env=environment, **pipes) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert (*process.communicate(timeout=120), process.returncode) == ("True True\n", "", 0)
        finally:
            process.kill()
