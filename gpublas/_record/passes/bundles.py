"""Runs small kernels that do not depend on each other as one `Bundle`, where a launch costs more than their work."""

from collections.abc import Sequence

from gpublas._backends.base import Bundle, Loop
from gpublas._record.grouping import commute, grouped, joined
from gpublas._record.ops import Op, Step


def bundleSmallKernels(step: Step) -> Step:
    """Bundles small independent kernels, such as the biases' gradients and the bookkeeping of cost and optimizer."""
    groups = grouped(step.ops, lambda op: _fit([op]), lambda a, b: _fit(a + b) and commute(a, b))
    return step._replace(ops=[group[0] if len(group) == 1 else _bundled(group) for group in groups])


def _bundleOf(ops: Sequence[Op]) -> Bundle:
    return Bundle(tuple(loop for op in ops if type(loop := op.launch.descriptor) is Loop))


def _fit(ops: Sequence[Op]) -> bool:
    device = ops[0].launch.device
    alike = all(type(op.launch.descriptor) is Loop and op.launch.device is device for op in ops)
    return alike and device.backend.canBundle(_bundleOf(ops))


def _bundled(ops: Sequence[Op]) -> Op:
    bundle = _bundleOf(ops)
    return joined(ops, bundle, ops[0].launch.device.backend.prepareBundle(bundle))
