"""Writes the kernel of a `Chain`, from the pieces in cu/skeletons/chain.cuh."""

from gpublas._backends.base import Chain, Space
from gpublas._backends.cuda.schedule import THREADS, Schedule, bounded, mapBlocks, packWidth, sourceOf, unitsOf

_LIGHT_ELEMENTS = 32  # in a thread's packs. With more, it may need over 128 registers.

_LAUNCH = """\
struct Launch {{
    {heads}
    Space<{operands}> space;
    u64 zeros[{links}];

    FN void run() const {{
        eachPack<{width}>(space, [this](const PackAt<{width}, {operands}>& at) {{
            {statements}
        }});
    }}
}};"""


def scheduleChain(chain: Chain, multiprocessors: int) -> Schedule:
    """Each thread loads a pack of every input, takes it through the links, and stores the results that are wanted."""
    kernels = [link.kernel for link in chain.links]
    width = packWidth([name for kernel in kernels for name in kernel.operands])
    strides: list[tuple[int, ...]] = []  # of the operands in memory

    def inMemory(number: int, k: int) -> str:
        strides.append(chain.links[number].strides[k])
        return f"at.operand<{kernels[number].operands[k]}>({len(strides) - 1}, head{number}.operands[{k}])"

    heads, loads, work, stores = [], [], [], []
    for number, (kernel, _, origins, stored) in enumerate(chain.links):
        functor = f"{kernel.source}Unit::{kernel.functor}<{kernel.type}>"
        heads.append(f"MapHead<{functor}> head{number};")
        arguments = [f"head{number}.functor", f"MapSignature<{functor}>{{}}"]
        for k, origin in enumerate(origins, 1):
            if origin is None:
                loads.append(f"const auto input{number}_{k} = {inMemory(number, k)}.fetched();")
            arguments.append(f"input{number}_{k}" if origin is None else f"result{origin}.hidden(zeros[{number}])")
        work.append(f"const auto result{number} = runLink<{kernel.operands[0]}, {width}>({', '.join(arguments)});")
        if stored:
            stores.append(f"{inMemory(number, 0)}.put(result{number}.values);")

    space = Space(chain.sizes, tuple(strides))
    tail = space.pack() + bytes(8 * len(kernels))
    launch = _LAUNCH.format(
        heads="\n    ".join(heads),
        operands=len(strides),
        links=len(kernels),
        width=width,
        statements="\n            ".join(loads + work + stores),
    )
    entry = "_".join(["chain", *(kernel.functor for kernel in kernels)])
    fit = 2 if len(strides) * width <= _LIGHT_ELEMENTS else 1
    source = sourceOf(entry, "chain", unitsOf(kernels), launch, name=entry, size=chain.headBytes + len(tail), fit=fit)
    return Schedule(source, entry, bounded(mapBlocks(space, width), multiprocessors), THREADS, tail)
