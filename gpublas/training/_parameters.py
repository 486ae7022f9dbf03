"""What an update works on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpublas._core.array import GPUArray, allocate
from gpublas._core.device import deviceOf
from gpublas._core.dtypes import float64
from gpublas._core.layout import dense
from gpublas._ops.copying import fill
from gpublas.nn import UsedRows

Rule = Callable[[GPUArray, GPUArray, tuple[GPUArray, ...], GPUArray, GPUArray], None]


class Parameter(NamedTuple):
    """One parameter for an `Updater`: its `data` and `grad`, which are contiguous and of one shape, and its rule.

    `rule` is "sgd", "momentum", "nesterov", "adaGrad", "rmsProp", "adaDelta", "adam" or "adamW". It needs
    `stateCount(rule)` arrays in `states`, of the data's shape. Data of a half type also needs a float32 `master` copy,
    which the rule works on, and its states are float32. With `usedRows`, these rules leave all other rows alone. With a
    rule of None, the data is not updated, but the gradient still counts for clipping and is cleared.

    `rule` may also be a function of (data, grad, states, learnRate, step), as `layers.Optimizer.updateVar` describes,
    whose states may have any shape and dtype. With `decouplesDecay`, its weight decay is applied to the data and not to
    the gradient.
    """

    data: GPUArray
    grad: GPUArray
    rule: str | Rule | None = None
    states: Sequence[GPUArray] = ()
    master: GPUArray | None = None
    lrMult: float = 1
    wdMult: float = 1
    usedRows: UsedRows | None = None
    decouplesDecay: bool = False


class Progress:
    """The numbers of an `Updater` that change between steps. Each is a 0-d float64 array, so replays see its changes.

    The caller fills `learnRate`, and for loss scaling `lossScale`. Each step updates `step`, `lossScale` and
    `goodSteps`. It sets `skips` to 1 if the step is to be skipped, and `gradScale` to the factor for the gradients.
    """

    LOSS_SCALE_BOUNDS = 2.0**-24, 2.0**64  # as in cu/optimizers.cu

    # The first fields of `Progress` in cu/optimizers.cu.
    _NAMES = "learnRate", "step", "_squaredNorm", "lossScale", "goodSteps", "skips", "gradScale"
    learnRate: GPUArray
    step: GPUArray
    _squaredNorm: GPUArray
    lossScale: GPUArray
    goodSteps: GPUArray
    skips: GPUArray
    gradScale: GPUArray

    def __init__(self, device: str) -> None:
        self._fields = fill(allocate(dense((9,), float64, deviceOf(device, "Progress"))), 0)
        vars(self).update(zip(self._NAMES, self._fields, strict=False))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._NAMES and value is not vars(self)[name]:
            raise AttributeError(f"Progress: {name} cannot be replaced; call {name}.fill()")
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, GPUArray]) -> None:
        """A copied view has memory of its own. Each is pointed back into the whole, in place, as others hold it too."""
        self._fields = state["_fields" if "_fields" in state else "fields"]  # the second in the first release
        for name, field in zip(self._NAMES, self._fields, strict=False):
            view = vars(self)[name] = state.get(name, field)
            view._ptr, view._owner = field._ptr, field._owner
