"""The scikit-learn estimators."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.datasets import load_wine, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gpublas import random
from layers import Conv1D, Embedder, Flatten, Linear, Sequential
from layers.estimators import NeuralClassifier, NeuralRegressor
from tests.support import python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RAW, LABELS = load_wine(return_X_y=True)
X = StandardScaler().fit_transform(RAW)
QUICK = {"hidden": 8, "learnRate": 0.05, "epochs": 15, "random_state": 0}


@pytest.mark.parametrize("kind", [NeuralClassifier, NeuralRegressor])
def test_check_estimator_passes(device, kind):
    """The stand-in is slow, so only the CPU has the defaults."""
    results = check_estimator(kind() if device == "cpu" else kind(**QUICK), on_fail=None, on_skip=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []
    assert sum(each["status"] == "passed" for each in results) > 50


def test_a_search_on_two_processes_scores_as_one_does():
    def scores(jobs):
        pipeline = make_pipeline(StandardScaler(), NeuralClassifier(**QUICK))
        search = GridSearchCV(pipeline, {"neuralclassifier__learnRate": [1e-5, 0.05]}, n_jobs=jobs, cv=2)
        return search.fit(RAW, np.array(["a", "b", "c"])[LABELS]).cv_results_["mean_test_score"].tolist()

    slow, quick = scores(2)
    assert [slow, quick] == scores(1) and slow < 0.7 and quick > 0.9


def test_a_fit_repeats_and_leaves_the_default_stream_alone(device):
    expected = random.normal(size=3).get()
    random.seed(0)
    fits = [NeuralClassifier(**QUICK | {"random_state": seed, "batchsize": 64}).fit(X, LABELS) for seed in (0, 0, 1)]
    assert (random.normal(size=3).get() == expected).all()
    first, again, other = (pickle.loads(pickle.dumps(fit)).predict_proba(X) for fit in fits)
    assert (first == again).all() and (first != other).any()


def test_targets_of_any_size_are_learnt(device):
    features, y = make_regression(100, 4, n_targets=2, random_state=0)
    y = y * [1e-6, 1e4] + [0, 1e8]
    fit = NeuralRegressor((), learnRate=0.1, epochs=100, patience=None, random_state=0).fit(features, y)
    assert fit.score(features, y) > 0.99 and fit.predict(features).shape == y.shape


def test_float32_features_cost_a_target_no_digits_and_a_constant_one_is_exact():
    features, y = X[:, :1].astype(np.float32), np.stack([1.7e9 + 30 * X[:, 0], np.full(len(X), 2.0**-9)], 1)
    predicted = NeuralRegressor((), learnRate=0.1, epochs=100, patience=None).fit(features, y).predict(features)
    assert np.abs(predicted[:, 0] - y[:, 0]).max() < 3 and (predicted[:, 1] == y[:, 1]).all()


def test_targets_may_be_sparse_but_not_missing():
    dense, sparse = (NeuralRegressor(**QUICK).fit(X, y).predict(X) for y in (X[:, :2], csr_matrix(X[:, :2])))
    assert (dense == sparse).all()
    with pytest.raises(ValueError, match="y contains NaN"):
        NeuralRegressor(**QUICK).fit(X, np.array([None, *X[1:, 0]]))


@pytest.mark.parametrize("pair", [(1, 2), (-1, 1)])
def test_a_matrix_of_labels_needs_zeros_and_ones(pair):
    with pytest.raises(ValueError, match="needs only 0 and 1"):
        NeuralClassifier(**QUICK).fit(X, np.where(X[:, :2] > 0, *pair))


@pytest.mark.filterwarnings("ignore:overflow")
def test_features_that_overflow_give_no_class():
    with pytest.raises(ValueError, match="gave NaN; X may be too large for float32"):
        NeuralClassifier(**QUICK).fit(X.astype(np.float32), LABELS).predict(X * 1e300)


def test_a_layer_that_build_reuses_carries_nothing_from_one_fit_to_the_next():
    trunk = Linear(13, 4)
    classifier = NeuralClassifier(**QUICK, build=lambda _, outputs: Sequential([trunk, Linear(4, outputs)]))
    first, second = (classifier.fit(X, LABELS).predict_proba(X) for _ in range(2))
    assert (first == second).all()


def test_threads_get_their_own_predictions():
    fit, parts = NeuralClassifier(**QUICK).fit(X, LABELS), [X[:5], X[70:75], X[-5:]] * 200
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(fit.predict_proba, parts))
    finally:
        sys.setswitchinterval(interval)
    assert np.array_equal(results, list(map(fit.predict_proba, parts[:3])) * 200)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_a_plateau_in_the_last_epoch_gives_no_warning():
    assert NeuralClassifier(**QUICK | {"epochs": 4}, tolerance=10, patience=3).fit(X, LABELS).n_iter_ == 4


def test_training_ends_on_a_plateau_or_warns():
    assert NeuralClassifier(**QUICK, tolerance=10, patience=3).fit(X, LABELS).n_iter_ == 4
    with pytest.warns(ConvergenceWarning, match="still falling after 15 epochs"):
        assert NeuralClassifier(**QUICK).fit(X, LABELS).n_iter_ == 15


def test_validation_stops_a_fit_of_noise(device):
    noise = np.random.default_rng(0).integers(0, 2, len(X))
    fit = NeuralClassifier(**QUICK | {"epochs": 200}, validationFraction=0.3, patience=4).fit(X, noise, LABELS + 1)
    assert fit.n_iter_ == np.argmin(fit.history_["validationError"]) + 5 < 200


def test_build_takes_ids_and_samples_of_several_axes(device):
    ids = np.random.default_rng(0).integers(0, 5, (60, 3))
    given = []

    def ofIds(inputs, outputs):
        given.append((inputs, outputs))
        return Sequential([Embedder(5, 4), Flatten(), Linear(None, outputs)])

    def ofSignals(inputs, outputs):
        given.append((inputs, outputs))
        return Sequential([Conv1D(inputs[0], outputs, inputs[1]), Flatten()])

    assert NeuralClassifier(build=ofIds, **QUICK).fit(ids, ids[:, 1] % 2).score(ids, ids[:, 1] % 2) == 1
    signals = X[:, :12].reshape(-1, 2, 6)
    assert NeuralClassifier(build=ofSignals, **QUICK).fit(signals, LABELS).score(signals, LABELS) > 0.9
    assert given == [(3, 2), ((2, 6), 3)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": (4, 0)}, "hidden == 0"),
        ({"hidden": "wide"}, "got 'wide' for hidden"),
        ({"activation": "step"}, "step"),
        ({"epochs": 0}, "epochs == 0"),
        ({"patience": 0}, "patience == 0"),
        ({"batchsize": 0}, "batchsize"),
        ({"learnRate": 1e300}, "the loss turned NaN"),
        ({"validationFraction": 1}, "leaves none of 178 samples"),
        ({"build": lambda inputs, outputs: None}, "build returned None"),
        ({"build": lambda inputs, outputs: Linear(inputs, 7)}, r"gives \(1, 7\) for one sample, needs \(1, 3\)"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        NeuralClassifier(**QUICK | settings).fit(X, LABELS)


def test_without_scikit_learn_the_error_names_the_extra():
    code = """
import sys
sys.modules["sklearn"] = None
import layers
try:
    import layers.estimators
except ImportError as error:
    print(error)
"""
    assert "install the sklearn extra" in python(code).stdout
