"""Loading and launching our kernels."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import pycuda.driver as pycuda

from .. import cache
from ..base import Bundle, Chain, Command, Geometry, Kernel, RawLaunch
from . import compiler
from .bundles import scheduleBundle
from .chains import scheduleChain
from .context import Context
from .memory import Memory
from .schedule import SCRATCH_BYTES, Schedule, schedule


class _Function:
    """A kernel, which can be launched once it is loaded."""

    # What pycuda's `prepared_async_call` ends in. All that comes before it there would double the cost of a launch.
    launch: Callable[[tuple[int, ...], tuple[int, ...], bytes, int, Any], None]

    def __init__(self, context: Context, entry: str) -> None:
        self._context, self._entry = context, entry

    def load(self, image: bytes) -> None:
        self.launch = self._context.own(f"loading {self._entry}", self._find, image)._launch_kernel

    def _find(self, image: bytes) -> Any:
        return self._context.keep(pycuda.module_from_buffer(image)).get_function(self._entry)


class Kernels:
    """The functions loaded on one device, each compiled when it is first needed."""

    def __init__(self, context: Context, memory: Memory, architecture: int) -> None:
        self._context = context
        self._architecture = architecture
        self._functions: dict[tuple[str, str], _Function] = {}
        self._scratch = memory.allocateZeros(SCRATCH_BYTES)
        self.multiprocessors: int = context.run(
            "counting multiprocessors", context.device.get_attribute, pycuda.device_attribute.MULTIPROCESSOR_COUNT
        )

    def prepare(self, kernel: Kernel, geometry: Geometry) -> Command:
        planned = schedule(kernel, geometry, self.multiprocessors, self._scratch)
        return self.prepareSchedule(planned, kernel.headBytes, ours=not kernel.text)

    def prepareChain(self, chain: Chain) -> Command:
        return self.prepareSchedule(scheduleChain(chain, self.multiprocessors), chain.headBytes, ours=True)

    def prepareBundle(self, bundle: Bundle) -> Command:
        planned, size, arrange = scheduleBundle(bundle, self.multiprocessors)
        command = self.prepareSchedule(planned, size, ours=True, layers=len(bundle.loops))
        return lambda head: command(arrange(head))

    def prepareSchedule(self, planned: Schedule, headBytes: int, ours: bool = False, layers: int = 1) -> Command:
        """A launch whose struct is a head of `headBytes` and then the schedule's tail, on a grid `layers` high.

        A user's kernel is compiled before this returns, so that its errors are raised here. One of `ours` need not be.
        """
        function = self._function(planned.source, planned.entry, ours)
        launch = self._launcher(function, (planned.blocks, layers), (planned.threads,), 0)
        queue, tail, what = self._context.queue, planned.tail, f"launching {planned.entry}"

        def command(head: bytes) -> None:
            if len(head) != headBytes:  # the driver may take it without a word
                raise ValueError(f"{what}: the head has {len(head)} bytes, not {headBytes}")
            queue(what, launch, head + tail)

        return command

    def prepareRaw(self, raw: RawLaunch) -> Command:
        fields, letters = [field for field, _ in raw.parameters], "".join(letter for _, letter in raw.parameters)
        unpack, packed = struct.Struct(raw.head).unpack, struct.Struct(letters)
        launch = self._launcher(self._function(raw.text, raw.entry, False), raw.grid, raw.block, raw.sharedBytes)
        run, what = self._context.run, f"launching {raw.entry}"

        def command(head: bytes) -> None:
            values = unpack(head)
            run(what, launch, packed.pack(*[values[field] for field in fields]))

        return command

    def _launcher(
        self, function: _Function, grid: tuple[int, ...], block: tuple[int, ...], sharedBytes: int
    ) -> Callable[[bytes], None]:
        """A function of the packed parameters, to be called inside `Context.run`."""
        context = self._context
        return lambda parameters: function.launch(grid, block, parameters, sharedBytes, context.stream)

    def _function(self, source: str, entry: str, ours: bool) -> _Function:
        key = source, entry
        if key not in self._functions:
            function = _Function(self._context, entry)
            build = partial(compiler.compileFor, source, self._architecture)  # outside the lock: other threads go on
            if image := cache.ifStored(build):
                function.load(image)
            elif not (ours and self._context.compileAside(build, function.load)):
                function.load(build())
            self._functions[key] = function
        return self._functions[key]
