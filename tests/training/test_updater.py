"""The checks of gpublas.training, whose kernels trust them. The optimizers' tests cover the arithmetic."""

import numpy as np
import pytest

import gpublas
from gpublas import gpuarray, random, training
from gpublas.gpuarray import ones
from gpublas.training import Parameter, Progress, Updater

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda: {"grad": ones((2, 4))}, ValueError, "shape"),
        (lambda: {"grad": ones((2, 3), "float64")}, TypeError, "float64"),
        (lambda: {"grad": np.ones((2, 3), "float32")}, TypeError, "ndarray"),
        (lambda: {"data": ones((3, 2)).T}, ValueError, "data is not contiguous"),
        (lambda: {"rule": "lion"}, ValueError, "rule='lion'"),
        (lambda: {"rule": "adam"}, ValueError, "got 1 states, but the rule 'adam' has 2"),
        (lambda: {"states": [ones(5)]}, ValueError, "shape"),
        (lambda: {"states": [ones((2, 3), "float16")]}, TypeError, "state 0"),
        (lambda: {"master": ones((2, 3))}, ValueError, "needs no master"),
        (lambda: {"data": ones((2, 3), "float16"), "grad": ones((2, 3), "float16")}, ValueError, "needs a master"),
        (lambda: {"lrMult": "1"}, TypeError, "lrMult"),
        (lambda: {"usedRows": gpublas.nn.UsedRows(ones((9, 3)))}, ValueError, "used rows"),
    ],
)
def test_a_parameter_that_does_not_fit_is_refused(device, change, error, message):
    good = Parameter(ones((2, 3)), ones((2, 3)), "momentum", [ones((2, 3))])
    with pytest.raises(error, match=message):
        Updater(Progress(device), [good, good._replace(**change())])


def test_a_bad_setting_changes_nothing(device):
    progress, x = Progress(device), ones(1)
    updater = Updater(progress, [Parameter(x, ones(1), "sgd")])
    progress.learnRate.fill(2)
    updater.step()
    with pytest.raises(TypeError, match="Updater.step"):
        updater.step(weightDecay="1")
    with pytest.raises(AttributeError, match=r"call learnRate.fill\(\)"):
        progress.learnRate = 1
    assert (x.item(), progress.step.item()) == (3, 1)


def test_a_moving_average_stays_exactly_where_it_has_arrived(device):
    average, current = gpuarray.to_gpu(np.float32([0.1, 1])), gpuarray.to_gpu(np.float64([np.float32(0.1), 3]))
    training.moveAverage(average, current, 0.25)
    assert average.get().tolist() == [np.float32(0.1), 1.5]
    with pytest.raises(ValueError, match="^moveAverage: .*shape"):
        training.moveAverage(average, current[:1], 0.25)


def test_a_tally_weighs_batches_by_their_terms():
    sums, total = gpuarray.zeros(4, "float64"), gpuarray.zeros(())
    training.tally(sums, gpuarray.full((), 6), 2, 10, total=total)
    training.tally(sums, gpuarray.full((), 4), 4, 10, gpuarray.full((), 5, "float64"), total)
    assert (sums.get().tolist(), total.item()) == ([35, 15, 10, 0], 10)
    with pytest.raises(ValueError, match="sums"):
        training.tally(sums[:3], total, 1, 1)


def test_a_stream_goes_back_to_its_position():
    generator = random.Generator(4)
    generator.uniform()
    position, expected = training.positionOf(generator), generator.uniform().item()
    training.seek(*position, generator)
    assert generator.uniform().item() == expected
    with pytest.raises(ValueError, match="seek: got the key -1"):
        training.seek(-1, {})
