// For a library that is compiled at run time. It cannot link to the extension, so `load` hands over the thread pool
// and the walk of a reduction.
#pragma once
#include "threads.h"

namespace GB_ISA {
#include "reduction.h"
}

extern "C" {
__attribute__((visibility("default"))) void (*gb_parallelFor)(long long, void (*)(void*, long long), void*);
__attribute__((visibility("default"))) void (*gb_reduce)(const GB_ISA::ReduceJob&);
}

void gb::parallelFor(long long tasks, void (*body)(void*, long long), void* context) {
    gb_parallelFor(tasks, body, context);
}

void GB_ISA::ReduceJob::run() const { gb_reduce(*this); }
