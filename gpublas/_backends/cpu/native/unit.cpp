// Compiles one file of cu/ (GB_SOURCE) for one instruction set, and exports each of its kernels by name.
#include "export.h"
#include "threads.h"

// A Map also exports its loop, for chain.cpp.
#define EXPORT_Map(name, ...)                                                             \
    VISIBLE const MapLoop SYMBOL(GB_ISA, name, _loop) = MapKernel<__VA_ARGS__>::compiled(); \
    EXPORT(name, SYMBOL(GB_ISA, name, _loop).run(&call.head.functor, call.head.operands, call.stored, &call.space), MapKernel<__VA_ARGS__>)
#define EXPORT_Reduce(name, ...) EXPORT(name, call.run(), ReduceKernel<__VA_ARGS__>)
#define EXPORT_Rows(name, ...) EXPORT(name, call.run(), RowsKernel<__VA_ARGS__>)
#define EXPORT_Each(name, ...) EXPORT(name, call.run(), EachKernel<__VA_ARGS__>)

#define INSTANCE(type, skeleton, functor) EXPORT_##skeleton(functor##_##type, functor<type>)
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
