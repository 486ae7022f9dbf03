"""The update rules. g is the gradient as `Optimizer` prepares it: a descent direction, so updates add."""

from typing import Any

from layers._core.checks import ModuleError, checkReal
from layers._optimizers.optimizer import Optimizer
from layers._settings import Setting


def checkDecayRate(owner: str, name: str, value: float) -> float:
    if checkReal(owner, name, value, 0, 1) == 1:
        raise ModuleError(f"{owner}: got {name}={value}, needs a number below 1")
    return float(value)


def _checkPositive(owner: str, name: str, value: float) -> float:
    if checkReal(owner, name, value) < 1e-30:
        raise ModuleError(f"{owner}: got {name}={value}, needs a number of at least 1e-30")
    return float(value)


class SGD(Optimizer):
    """Plain gradient descent: each parameter p gets p += learnRate·g, for the gradient g that `Optimizer` describes."""

    _rule = "sgd"


class MomentumSGD(Optimizer):
    """Gradient descent with momentum: m = momRate·m + learnRate·g, and then p += m.

    p is a parameter, and m starts at 0. `Optimizer` describes the gradient g and the other keywords.
    """

    _rule = "momentum"
    momRate = Setting(checkReal, 0, 1)

    def __init__(self, learnRate: float, momRate: float = 0.9, **options: Any) -> None:
        super().__init__(learnRate, **options)
        self.momRate = momRate

    def _constants(self) -> tuple[float, float, float]:
        return self.momRate, 0.0, 0.0


class NesterovSGD(MomentumSGD):
    """Gradient descent with Nesterov momentum: m = momRate·m + learnRate·g, and then p += momRate·m + learnRate·g.

    p is a parameter, and m starts at 0. `Optimizer` describes the gradient g and the other keywords.
    """

    _rule = "nesterov"


class AdaGrad(Optimizer):
    """Scales each step by the sum of all squared gradients: v += g², and then p += learnRate·g/(√v + epsilon).

    p is a parameter, and v starts at 0. `Optimizer` describes the gradient g and the other keywords.
    """

    _rule = "adaGrad"
    epsilon = Setting(checkReal, 0)

    def __init__(self, learnRate: float = 1e-2, epsilon: float = 1e-10, **options: Any) -> None:
        super().__init__(learnRate, **options)
        self.epsilon = epsilon

    def _constants(self) -> tuple[float, float, float]:
        return 0.0, 0.0, self.epsilon


class RMSProp(Optimizer):
    """Scales each step by a moving average of the squared gradients:

      v = alpha·v + (1 − alpha)·g²
      p += learnRate·g/(√v + epsilon)

    p is a parameter, and v starts at 0. `Optimizer` describes the gradient g and the other keywords.
    """

    _rule = "rmsProp"
    alpha = Setting(checkDecayRate)
    epsilon = Setting(checkReal, 0)

    def __init__(self, learnRate: float = 1e-2, alpha: float = 0.99, epsilon: float = 1e-8, **options: Any) -> None:
        super().__init__(learnRate, **options)
        self.alpha, self.epsilon = alpha, epsilon

    def _constants(self) -> tuple[float, float, float]:
        return 0.0, self.alpha, self.epsilon


class Adam(Optimizer):
    """Steps along a moving average of the gradients, scaled by a moving average of their squares. At step t:

      m = beta1·m + (1 − beta1)·g
      v = beta2·v + (1 − beta2)·g²
      p += learnRate·(m/(1 − beta1ᵗ))/(√(v/(1 − beta2ᵗ)) + epsilon)

    p is a parameter, and m and v start at 0. `Optimizer` describes the gradient g and the other keywords.
    """

    _rule = "adam"
    beta1 = Setting(checkDecayRate)
    beta2 = Setting(checkDecayRate)
    epsilon = Setting(checkReal, 0)

    def __init__(
        self, learnRate: float = 1e-3, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, **options: Any
    ) -> None:
        super().__init__(learnRate, **options)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def _constants(self) -> tuple[float, float, float]:
        return self.beta1, self.beta2, self.epsilon


class AdamW(Adam):
    """Adam with decoupled weight decay: p −= learnRate·weightDecay·p, and then Adam's step on a gradient without decay.

    `weightDecay` is 0 unless it is given.
    """

    _rule = "adamW"


class AdaDelta(Optimizer):
    """Scales each step by the ratio of moving averages of the squared steps, u, and the squared gradients, v:

      v = rho·v + (1 − rho)·g²
      d = g·√(u + epsilon)/√(v + epsilon)
      u = rho·u + (1 − rho)·d²
      p += learnRate·d

    p is a parameter, and u and v start at 0. `Optimizer` describes the gradient g and the other keywords.
    """

    _rule = "adaDelta"
    rho = Setting(checkDecayRate)
    epsilon = Setting(_checkPositive)

    def __init__(self, learnRate: float = 1, rho: float = 0.9, epsilon: float = 1e-6, **options: Any) -> None:
        super().__init__(learnRate, **options)
        self.rho, self.epsilon = rho, epsilon

    def _constants(self) -> tuple[float, float, float]:
        return 0.0, self.rho, self.epsilon
