"""Moving averages."""

from gpublas._core.array import GPUArray
from gpublas._core.launch import Plan, planner
from gpublas._core.layout import Layout
from gpublas._core.tracing import operation
from gpublas._ops.checks import checkDtypes, checkSameShape, checkWritable
from gpublas._ops.kernels import Map

_MOVE = Map("axpby", "MoveTowards")


@operation
def moveAverage(average: GPUArray, current: GPUArray, share: float) -> None:
    """Adds share·(current − average) to `average`, in one pass. The two have one shape, and any float types."""
    _plan("moveAverage", average, current)(average, average, current, share)


@planner
def _plan(call: str, average: Layout, current: Layout) -> Plan:
    checkDtypes(call, average=average)
    checkDtypes(call, current=current)
    checkSameShape(call, average=average, current=current)
    checkWritable(call, average, "average")
    return _MOVE.plan(call, average, average, current)
