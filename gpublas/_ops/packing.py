"""Products whose right operand is a constant, which is packed once for the backend's kernels.

A packed product may round differently. So every call uses it, recorded or not, and the same call gives the same bits.
"""

from typing import Any

from gpublas._backends.base import GEMM_FIELDS, Gemm
from gpublas._core.array import GPUArray, allocate, viewOf
from gpublas._core.constants import derived, isWholeConstant
from gpublas._core.launch import Launch
from gpublas._core.layout import Layout


class PackingProduct:
    """Takes the place of the launch `plain`, whose B is read-only and has the layout `b`."""

    def __init__(self, plain: Launch, gemm: Gemm, b: Layout) -> None:
        backend, packed = b.device.backend, gemm._replace(packedB=True)
        command, size = backend.preparePacking(gemm)
        self._plain, self._b, self._packedLayout = plain, b, b.fresh((size,))
        self._packing = Launch(plain.call, "pack", b.device, None, GEMM_FIELDS, command)
        self._packed = Launch(plain.call, plain.name, b.device, packed, GEMM_FIELDS, backend.prepareGemm(packed))

    def __call__(self, C: GPUArray, A: GPUArray, B: GPUArray, *rest: Any) -> None:
        # Slices are not packed, because each would add a copy for as long as the constant lives.
        if isWholeConstant(B):
            self._packed(C, A, derived("packed for products", [viewOf(B, self._b)], self._pack), *rest)
        else:
            self._plain(C, A, B, *rest)

    def _pack(self, B: GPUArray) -> GPUArray:
        packed = allocate(self._packedLayout)
        self._packing(packed, None, B, None, 1, 0)
        return packed
