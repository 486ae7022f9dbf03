"""The CUDA side of the seam."""

from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from ..._errors import DeviceError
from ..base import Backend, Bundle, Chain, Command, Conv, Gemm, Geometry, Kernel, Lapack, RawLaunch, Staging, Syrk, Trsm
from . import bundles, compiler, cublas, cudnn, probe


class CudaBackend(Backend):
    """One GPU. It holds its stream, libraries' handles and workspaces until the process ends, so make one for each.

    Where the device cannot be used, the constructor's `DeviceError` says why, and what to do.
    """

    fused = frozenset({"fused/rnn", "fused/sort"})

    def __init__(self, index: int) -> None:
        self._device = probe.examine(index)
        probe.checkCompiler(self._device, compiler.version(), compiler.architectures())
        cublas.load()

        # These import the CUDA packages, which are now known to be there.
        from .context import Context
        from .convolution import Convolutions
        from .gemm import Products
        from .kernels import Kernels
        from .lapack import Factorisations
        from .memory import Memory
        from .sharing import CudaSharing

        self.name = f"cuda:{index}"
        try:
            self._context = Context(index)
            self._memory = Memory(self._context)
            self.sharing = CudaSharing(self._context)
            self._kernels = Kernels(self._context, self._memory, self._device.architecture)
            self._products = Products(self._context, self._memory, self._device.architecture)
            self._convolutions = Convolutions(self._context)
            self._factorisations = Factorisations(self._context, self._memory, self._products)
        except MemoryError as error:
            raise DeviceError(f"{error}; see with nvidia-smi which processes hold the device's memory") from None

    def allocate(self, nbytes: int) -> int:
        return self._memory.allocate(nbytes)

    def free(self, address: int) -> None:
        self._memory.free(address)

    def upload(self, address: int, host: np.ndarray[Any, Any]) -> None:
        self._memory.upload(address, host)

    def openStaging(self, nbytes: int) -> Staging:
        from .staging import PinnedStaging

        return PinnedStaging(self._context, nbytes)

    def download(self, host: np.ndarray[Any, Any], address: int) -> None:
        self._memory.download(host, address)

    def synchronize(self) -> None:
        self._memory.synchronize()

    def handOver(self, action: Callable[[], None]) -> None:
        self._context.run("lending memory to another library", super().handOver, action)

    def prepareKernel(self, kernel: Kernel, geometry: Geometry) -> Command:
        return self._kernels.prepare(kernel, geometry)

    def prepareChain(self, chain: Chain) -> Command:
        return self._kernels.prepareChain(chain)

    def canBundle(self, bundle: Bundle) -> bool:
        return bundles.fits(bundle, self._kernels.multiprocessors)

    def prepareBundle(self, bundle: Bundle) -> Command:
        return self._kernels.prepareBundle(bundle)

    def prepareRaw(self, raw: RawLaunch) -> Command:
        return self._kernels.prepareRaw(raw)

    def prepareGemm(self, gemm: Gemm) -> Command:
        return self._products.prepare(gemm)

    def prepareTrsm(self, trsm: Trsm) -> Command:
        return self._products.prepareTrsm(trsm)

    def prepareSyrk(self, syrk: Syrk) -> Command:
        return self._products.prepareSyrk(syrk)

    def prepareLapack(self, lapack: Lapack) -> tuple[Command, int]:
        return self._factorisations.prepare(lapack)

    def prepareConv(self, conv: Conv) -> tuple[Command, int] | None:
        return self._convolutions.prepare(conv)

    def capture(self, commands: Sequence[tuple[Command, bytes]]) -> Callable[[], None]:
        from .graph import Graph

        return Graph(self._context, commands)

    def mark(self) -> Any:
        from .event import Event

        return Event(self._context)

    def secondsBetween(self, first: Any, second: Any) -> float:
        return float(second.secondsSince(first))

    def describe(self) -> dict[str, str]:
        free, total = self._memory.usage()
        blas = self._products.version
        return {
            "GPU": self._context.run("reading the name", self._context.device.name),
            "compute capability": str(self._device.architecture / 10),
            "multiprocessors": str(self._kernels.multiprocessors),
            "memory": f"{free / 2**30:.1f} GiB free of {total / 2**30:.1f}",
            "driver": f"CUDA {probe.versionText(self._device.driverVersion)}",
            "cuBLAS": f"{blas // 10000}.{blas // 100 % 100}.{blas % 100}",
            "cuDNN": f"not used: {reason}" if (reason := cudnn.whyUnused()) else cudnn.version(),
            "NVRTC": compiler.version(),
            **{package: metadata.version(package) for package in ("pycuda", "scikit-cuda", "cuda-bindings")},
        }
