// Compiles one file of cu/ (GB_SOURCE) for one instruction set, and exports each of its kernels by name.
#include "export.h"
#include "threads.h"

// A Map also exports its loop, for chain.cpp.
#define MORE_OF_Map(name, ...) VISIBLE const MapLoop SYMBOL(GB_ISA, name, _loop) = MapKernel<__VA_ARGS__>::compiled();
#define MORE_OF_Reduce(...)
#define MORE_OF_Rows(...)
#define MORE_OF_Each(...)

#define INSTANCE(type, skeleton, functor)                                   \
    EXPORT(functor##_##type, call.run(), skeleton##Kernel<functor<type>>) \
    MORE_OF_##skeleton(functor##_##type, functor<type>)
#define KERNEL(skeleton, functor, types) types(INSTANCE, skeleton, functor)

namespace GB_ISA {
#include "elementary.h"
#include "formulas.h"
#include "philox.h"
#include "skeletons/map.h"
#include "skeletons/reduce.h"
#include "skeletons/rows.h"

namespace GB_UNIT {
#include GB_SOURCE
}
}  // namespace GB_ISA
