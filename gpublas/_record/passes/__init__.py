"""What `record(optimize=True)` does to a step before it is replayed.

A pass is one file with one function from a `Step` to a `Step` that gives the same bits wherever they are observable.
It leaves the step that it is given as it was, and knows of no other pass. It may drop, replace and reorder ops, and add
temporaries, as `Buffer(0, nbytes)`. Temporaries get their addresses only after the last pass, from `arena.py`.
"""

from collections.abc import Callable

from gpublas._record.ops import Step
from gpublas._record.passes.bundles import bundleSmallKernels
from gpublas._record.passes.chains import fuseChains
from gpublas._record.passes.convolutions import finishInConvolutions
from gpublas._record.passes.deadwork import dropDeadWork
from gpublas._record.passes.filters import packFilters

PASSES: list[Callable[[Step], Step]] = [packFilters, dropDeadWork, finishInConvolutions, fuseChains, bundleSmallKernels]
"""In the order in which they run."""
