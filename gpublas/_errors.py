"""The exceptions that gpublas adds to Python's own."""

from contextvars import ContextVar

beingBrief = ContextVar("beingBrief", default=False)


class DeviceError(RuntimeError):
    """A device is missing, unusable or has failed."""


class RecordError(RuntimeError):
    """A function under `record` did something that a replay could not repeat."""


def brief(value: object) -> str:
    """Returns `repr(value)` for an error message. GPUArrays in it show no values, so it does not wait for a device."""
    token = beingBrief.set(True)
    try:
        return repr(value)
    finally:
        beingBrief.reset(token)
