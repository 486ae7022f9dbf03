// Hands the C++ interfaces of the CPU backend to test_cpu_native.py.
#include <new>

#include "gemm/product.h"
#include "threads.h"

using namespace GB_ISA;
using namespace GB_ISA::gemm;

extern "C" void gb_baseline_gemm_f16(const void* call);

// Dense products, after each block of which `negate` changes its signs.
template <class S> void multiplyAndNegate(S* c, const S* a, const S* b, i64 batch, Shape shape, i64 transA, i64 transB) {
    const auto [m, n, k] = shape;
    Call<S> call{c, a, b, nullptr, 1, 0, shape, transA, transB, transA ? m : k, transB ? k : n, n, batch, m * k, k * n, m * n};
    const auto negate = [](const void* context, i64 group, i64 row, i64 column, i64 rows, i64 columns) {
        const auto& call = *static_cast<const Call<S>*>(context);
        S* corner = call.c + group * call.strideC + row * call.ldc + column;
        for (i64 i = 0; i < rows; i++)
            for (S* x = corner + i * call.ldc; x < corner + i * call.ldc + columns; x++) store(x, -widen(*x));
    };
    const gb::Epilogue epilogue{negate, &call};
    call.epilogue = &epilogue;
    if constexpr (same<S, f16>) gb_baseline_gemm_f16(&call);
    else multiply(call);
}

#pragma GCC visibility push(default)
extern "C" {

void setThreadCount(i64 count) { gb::setThreadCount(count); }

void countNestedVisits(i64* visits, i64 outer, i64 inner) {
    gb::parallelFor(outer, [=](i64 i) { gb::parallelFor(inner, [=](i64 j) { visits[i * inner + j]++; }); });
}

// Whether the caller hears of it when one of the tasks asks for too much.
bool reportsScratchFailure(i64 tasks, i64 greedyTask) {
    try {
        gb::parallelFor(tasks, [=](i64 task) { gb::Scratch scratch(task == greedyTask ? 1LL << 60 : 64); });
    } catch (const std::bad_alloc&) {
        return true;
    }
    return false;
}

void nestScratch(void** addresses, i64 depth, i64 bytes) {
    const gb::Scratch scratch(bytes);
    addresses[0] = scratch.as<void>();
    if (depth > 1) nestScratch(addresses + 1, depth - 1, bytes);
}

// C = A·Bᵀ, `panels` of the packed columns at a time.
void multiplyByPacked(f32* c, const f32* a, const f16* b, i64 m, i64 n, i64 k, i64 panels) {
    const gb::Scratch memory(packedSize<f32>(k, n) * sizeof(f32));
    pack(Matrix<f16>{b, 1, k}, k, n, memory.as<f32>());
    for (i64 first = 0, width = panels * PANEL<f32>; first < n; first += width) {
        const Shape shape{m, n - first < width ? n - first : width, k};
        multiplyPacked<f32>({a, k, 1}, memory.as<f32>() + first * k, shape, {c + first, n});
    }
}

void negatedProducts(void* c, void* a, void* b, i64 half, i64 batch, i64 m, i64 n, i64 k, i64 transA, i64 transB) {
    if (half) multiplyAndNegate((f16*)c, (f16*)a, (f16*)b, batch, {m, n, k}, transA, transB);
    else multiplyAndNegate((f32*)c, (f32*)a, (f32*)b, batch, {m, n, k}, transA, transB);
}

}
#pragma GCC visibility pop
