import json
import time

import pytest

import gpublas
from gpublas import Blas, gpuarray
from layers import MSE, SGD, Activation, Linear, Sequential

pytestmark = pytest.mark.usefixtures("device")
AWKWARD = 'a "name"\\ with\nµ'


@pytest.mark.parametrize("wrap", [gpublas.record, lambda fn: fn], ids=["recorded", "eager"])
def test_counts_by_kernel_and_by_layer_and_a_nested_trace(wrap, tmp_path):
    net = Sequential([Linear(4, 3, useBias=False, name=AWKWARD), Activation("tanh")])
    cost, optimizer, x, y = MSE(), SGD(0.1).setupOn(net), gpuarray.ones((2, 4)), gpuarray.ones((2, 3))

    @wrap
    def step():
        net.backward(cost(net(x), y, queryError=False))
        optimizer.update()

    with gpublas.profile() as p:
        for _ in range(5):
            step()
        Blas.sumOnMatrix(x)
    step()

    kernels, layers = p.byKernel(), p.byLayer()
    assert [kernels[name][0] for name in ("gemm", "Tanh", "TanhGrad", "Sgd", "Sum")] == [15, 5, 5, 5, 1]
    assert layers[f"Sequential/Linear {AWKWARD!r} backward"][0] == 10
    assert (layers["Sequential/Activation forward"][0], layers["(outside layers)"][0]) == (5, 1)
    assert 0 < sum(t for _, t in kernels.values()) == pytest.approx(sum(t for _, t in layers.values()))
    assert all(name in p.table() for name in (*kernels, *layers))

    p.saveTrace(tmp_path / "trace.json")
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in events].count(f"Linear {AWKWARD!r} forward") == 5
    ends = []  # a trace viewer needs every slice to lie within the one that it starts in
    for start, end in ((round(e["ts"] * 1e3), round((e["ts"] + e["dur"]) * 1e3)) for e in events):
        ends = [outer for outer in ends if outer > start]
        assert all(end <= outer for outer in ends)
        ends.append(end)


def test_the_tracks_of_two_devices_share_one_clock(cuda, device, tmp_path):
    first, second = sorted(["cpu", cuda], key=device.__ne__)
    arrays = [gpuarray.ones(2, device=name) for name in (first, second, first)]
    with gpublas.profile() as p:
        for x in arrays:
            x.fill(0)
            gpublas.synchronize(device=x.device)
            time.sleep(0.05)
    p.saveTrace(tmp_path / "trace.json")
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["tid"] for event in sorted(events, key=lambda event: event["ts"])] == [1, 2, 1]
    assert events[1]["ts"] > 50_000


def test_an_empty_profile_and_a_bad_path(tmp_path):
    with gpublas.profile() as p:
        pass
    assert "kernel" in p.table()
    with pytest.raises(FileNotFoundError, match=r"missing/trace\.json"):
        p.saveTrace(tmp_path / "missing" / "trace.json")


def test_a_long_profile_loses_no_launch():
    x = gpuarray.ones(2)
    with gpublas.profile() as p:
        for _ in range(2100):
            x.fill(0)
    assert p.byKernel()["Fill"][0] == 2100
