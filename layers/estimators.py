"""scikit-learn estimators that train a network. They need the `sklearn` extra; see docs/estimators.md."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from gpublas import hooks, random
from gpublas.hooks import HostArray
from gpublas.training import positionOf, seek
from layers import BCE, MSE, Activation, AdamW, Cost, CrossEntropy, Linear, Module, Sequential, Trainer, predict

try:
    from scipy.special import log_softmax
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_array, check_random_state, check_scalar, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("layers.estimators needs scikit-learn 1.6 or newer; install the sklearn extra") from error

__all__ = ["NeuralClassifier", "NeuralRegressor"]

_PREDICTED_AT_ONCE = 1024
_streamLock = hooks.newLock()
_predictionLock = hooks.newLock()  # a layer keeps its output in an attribute, where another thread would replace it


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seeds the default random stream, which layers draw from, and restores it afterwards. Other threads' fits wait."""
    with _streamLock:
        position = positionOf()
        try:
            random.seed(seed)
            yield
        finally:
            seek(*position)


class _Neural(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        hidden: int | Sequence[int] = (100,),
        *,
        activation: str = "relu",
        build: Callable[[Any, int], Module] | None = None,
        epochs: int = 200,
        batchsize: int = 200,
        learnRate: float = 1e-3,
        weightDecay: float = 0,
        tolerance: float = 1e-4,
        patience: int | None = 10,
        validationFraction: float = 0,
        random_state: Any = None,
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.build = build
        self.epochs = epochs
        self.batchsize = batchsize
        self.learnRate = learnRate
        self.weightDecay = weightDecay
        self.tolerance = tolerance
        self.patience = patience
        self.validationFraction = validationFraction
        self.random_state = random_state

    def _checked(self, X: Any, *y: Any, **options: Any) -> Any:
        """X, or X and y, as NumPy arrays. A network from `build` may take integer ids, and samples of any shape."""
        dtype = "numeric" if self.build else [np.float64, np.float32]
        return validate_data(self, X, *y, dtype=dtype, allow_nd=self.build is not None, **options)

    def _network(self, X: HostArray, outputs: int) -> Module:
        name, shape = type(self).__name__, X.shape[1:]
        if self.build is not None:
            net = self.build(shape[0] if len(shape) == 1 else shape, outputs)
            if not isinstance(net, Module):
                raise TypeError(f"{name}: build returned {hooks.brief(net)}, needs a Module")
            net = copy.deepcopy(net)  # `build` may reuse layers, and one fit must not start from another's weights
            if (got := np.shape(predict(net, X[:1]))) != (1, outputs):
                raise ValueError(f"{name}: the network from build gives {got} for one sample, needs {(1, outputs)}")
            return net
        sizes = [shape[0], *hooks.toIntegers(name, "hidden", self.hidden)]
        check_scalar(min(sizes), "hidden", Integral, min_val=1)
        hidden = [layer for pair in pairwise(sizes) for layer in (Linear(*pair), Activation(self.activation))]
        return Sequential([*hidden, Linear(sizes[-1], outputs)]).calcMode(X.dtype)

    def _train(self, X: HostArray, target: HostArray, weights: HostArray | None, outputs: int, cost: Cost) -> Module:
        check_scalar(self.epochs, "epochs", Integral, min_val=1)
        check_scalar(self.tolerance, "tolerance", Real, min_val=0)
        check_scalar(self.validationFraction, "validationFraction", Real, min_val=0, max_val=1)
        if self.patience is not None:
            check_scalar(self.patience, "patience", Integral, min_val=1)
        rng, validation = check_random_state(self.random_state), None
        if self.validationFraction:
            held, kept = np.split(rng.permutation(len(X)), [math.ceil(self.validationFraction * len(X))])
            if not len(kept):
                raise ValueError(f"validationFraction={self.validationFraction} leaves none of {len(X)} samples to fit")
            validation = (X[held], target[held], {} if weights is None else {"sampleWeights": weights[held]})
            X, target, weights = X[kept], target[kept], None if weights is None else weights[kept]

        plateau = _Plateau(self.tolerance, None if validation else self.patience)
        with _seeded(int(rng.randint(2**31))):
            net = self._network(X, outputs)
            trainer = Trainer(
                net.trainMode(),
                cost,
                AdamW(self.learnRate, weightDecay=self.weightDecay),
                self.batchsize,
                callback=plateau,
                progress=False,
                validation=validation,
                patience=validation and (self.patience or self.epochs),
                keepResults=False,
            )
            errors = trainer.trainFromHost(X, target, self.epochs, sampleWeights=weights)
        lastGain = int(np.argmin(trainer.history["validationError"])) + 1 if validation else plateau.lastGain
        if self.patience is not None and len(errors) - lastGain < self.patience:
            message = f"{type(self).__name__}: the error was still falling after {self.epochs} epochs; allow more"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.history_, self.n_iter_ = trainer.history, len(errors)
        return net.evalMode()

    def _outputs(self, X: Any) -> HostArray:
        check_is_fitted(self, "module_")
        X = self._checked(X, reset=False)
        with _predictionLock:
            outputs = predict(self.module_, X, _PREDICTED_AT_ONCE)
        if np.isnan(outputs).any():
            raise ValueError(f"{type(self).__name__}: the network gave NaN; X may be too large for {outputs.dtype}")
        return np.asarray(outputs, hooks.wide(outputs.dtype))


class _Plateau:
    """Ends the training once `patience` epochs in a row have not lowered the least error by `tolerance`."""

    def __init__(self, tolerance: float, patience: int | None) -> None:
        self._tolerance, self._patience = tolerance, patience
        self._least, self.lastGain = math.inf, 0

    def __call__(self, epoch: int, error: float) -> bool:
        if error < self._least - self._tolerance:
            self.lastGain = epoch
        self._least = min(self._least, error)
        return self._patience is not None and epoch - self.lastGain >= self._patience


def _dense(y: Any) -> HostArray:
    return np.asarray(y.toarray() if hasattr(y, "toarray") else y)


def _weighted(X: HostArray, y: HostArray, weights: Any) -> tuple[HostArray, HostArray, HostArray | None]:
    """Checks the weights, drops the samples whose weight is 0, and scales the other weights to a mean of 1."""
    if weights is None:
        return X, y, None
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (len(X),):
        raise ValueError(f"sample_weight has shape {weights.shape}, needs {(len(X),)}")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight needs weights of at least 0, not all zero")
    counted = slice(None) if weights.all() else weights > 0
    return X[counted], y[counted], weights[counted] / weights[counted].mean()


class NeuralClassifier(ClassifierMixin, _Neural):  # type: ignore[misc]
    """A network that is trained with AdamW on the cross-entropy. The labels may be of any kind, or a 0/1 matrix.

    The network has Linear layers of the `hidden` sizes, each followed by `activation`; or it is what
    `build(inputs, outputs)` returns, from the number of features, or a sample's shape, to a logit for each class.
    Training ends after `epochs`, or once `patience` epochs have not lowered the error by `tolerance`. With a
    `validationFraction`, that share of the samples is held out to measure the error, and the best weights are kept.
    After `fit` there are `classes_`, the network `module_`, Trainer's `history_`, and the epochs run, `n_iter_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a new network on samples X and their labels y."""
        X, y = self._checked(X, y, multi_output=True)
        check_classification_targets(y := _dense(y))
        isMultilabel = type_of_target(y) == "multilabel-indicator"
        if isMultilabel and not np.isin(y, (0, 1)).all():
            raise ValueError(f"{type(self).__name__}: y has several columns of {np.unique(y)}, needs only 0 and 1")
        X, y, weights = _weighted(X, y if isMultilabel else column_or_1d(y, warn=True), sample_weight)
        classes, target = (np.arange(y.shape[1]), y > 0) if isMultilabel else np.unique(y, return_inverse=True)
        self.module_ = self._train(X, target, weights, len(classes), BCE() if isMultilabel else CrossEntropy())
        self.classes_, self._multilabelType = classes, y.dtype if isMultilabel else None
        return self

    def predict_log_proba(self, X: Any) -> HostArray:
        """The logarithms of `predict_proba`, which stay finite where that is 0."""
        logits = self._outputs(X)
        if self._multilabelType is not None:
            return np.asarray(-np.logaddexp(0, -logits))
        return np.asarray(log_softmax(logits, 1))

    def predict_proba(self, X: Any) -> HostArray:
        """The probability of each of `classes_`, or of each label, as (samples, classes)."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def predict(self, X: Any) -> HostArray:
        """The likeliest of `classes_` for each sample, or a 0/1 matrix of labels."""
        logits = self._outputs(X)
        if self._multilabelType is not None:
            return (logits > 0).astype(self._multilabelType)
        return np.asarray(self.classes_[logits.argmax(1)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class NeuralRegressor(RegressorMixin, _Neural):  # type: ignore[misc]
    """A network that is trained with AdamW on the squared error of one target or several.

    The parameters are those of NeuralClassifier. The network learns standardised targets, and `predict` returns its
    output times `targetScale_`, plus `targetMean_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains a new network on samples X and their targets y."""
        X, y = self._checked(X, y, multi_output=True, y_numeric=True)
        y = check_array(_dense(y), ensure_2d=False, dtype=np.float64, input_name="y")  # None has become NaN by now
        X, y, weights = _weighted(X, y, sample_weight)
        mean = np.average(y, 0, weights)
        scale = np.sqrt(np.average((y - mean) ** 2, 0, weights))
        target = ((y - mean) / np.where(scale > 0, scale, 1)).reshape(len(y), -1)
        self.module_ = self._train(X, target, weights, target.shape[1], MSE())
        self.targetMean_, self.targetScale_ = mean, scale
        return self

    def predict(self, X: Any) -> HostArray:
        """The targets for each sample, in float64."""
        outputs = self._outputs(X)
        values = outputs.reshape(len(outputs), *self.targetScale_.shape) * self.targetScale_ + self.targetMean_
        return np.asarray(values)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
