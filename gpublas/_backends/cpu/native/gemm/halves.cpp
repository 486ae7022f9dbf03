// Runs of conversions between float32 and the half types, with the processor's instructions for them.
#include "vectors.h"

namespace GB_ISA {

template <class To, class From> void convertHalves(To* to, const From* from, i64 n) {
    constexpr i64 W = gemm::LANES<f32>;
    i64 i = 0;
    for (; i + W <= n; i += W) gemm::save(to + i, gemm::load(from + i));
    if (i < n) gemm::save(to + i, gemm::load(from + i, n - i), n - i);
}

template void convertHalves(f32*, const f16*, i64);
template void convertHalves(f16*, const f32*, i64);
template void convertHalves(f32*, const bf16*, i64);
template void convertHalves(bf16*, const f32*, i64);

}  // namespace GB_ISA
