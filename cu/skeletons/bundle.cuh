// Several small kernels in one launch: each layer of the grid runs the one in its slot. Only the kinds of kernel are
// compiled in, so that bundles of any length and order share their code.
#pragma once
#include "each.cuh"
#include "reduce.cuh"

template <int SLOTS, int SLOT_BYTES, class... Kind> struct BundleKernel {
    static_assert(((sizeof(Kind) <= SLOT_BYTES) && ...));

    struct Slot {
        i64 kind;
        char kernel[SLOT_BYTES];
    } slots[SLOTS];

    FN void run() const {
        const Slot& slot = slots[blockIdx.y];
        i64 kind = 0;
        ((slot.kind == kind++ ? reinterpret_cast<const Kind*>(slot.kernel)->run() : void()), ...);
    }
};
