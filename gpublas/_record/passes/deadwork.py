"""Drops the ops whose results nothing reads."""

from gpublas._backends.base import Role
from gpublas._core.launch import HostStep
from gpublas._record.ops import Buffer, Op, Step


def dropDeadWork(step: Step) -> Step:
    """An op stays if it writes something observable, or a temporary that a later op which stays reads."""
    read: set[Buffer] = set()
    kept: list[Op] = []
    for op in reversed(step.ops):
        written = [operand.buffer for operand in op.operands if operand.role is not Role.READ]
        actsOtherwise = not written or type(op.launch) is HostStep  # a user's kernel may only print
        if actsOtherwise or any(buffer in read or step.isObservable(buffer) for buffer in written):
            kept.append(op)
            read.update(operand.buffer for operand in op.operands if operand.role is not Role.WRITE)
    return step._replace(ops=kept[::-1])
