// Work on maps of three axes, a line at a time. Lines are taken in batches that fit the level 1 cache, so that a second
// pass over them does not wait for the stores of the first.
#pragma once

// Lines first … first + count − 1, which are numbered through all maps.
struct Lines {
    i64 first, count, depth, height;

    // Calls body(k, map, slice, row) for each line first + k.
    template <class Body> FN void each(Body body) const {
        i64 map = first / height / depth;
        i32 slice = i32(first / height % depth), row = i32(first % height);
        for (i64 k = 0; k < count; k++) {
            body(k, map, slice, row);
            if (++row < height) continue;
            row = 0;
            if (++slice == depth) slice = 0, map++;
        }
    }
};

// Calls body(lines) on batches of all the lines of `maps` maps, each of which is about `width` elements of work.
template <class Body> FN void inBatches(i64 maps, i64 depth, i64 height, i64 width, Body body) {
    const i64 batch = divideUp(2048, width);
    shareOut(maps * depth * height, 2 * width + 32, 1, [&](i64 first, i64 end) __attribute__((flatten)) {
        for (; first < end; first += batch) body(Lines{first, lesser(batch, end - first), depth, height});
    });
}

using gemm::copyLine;
using gemm::mapLine;

// sums = f(from...), or if `adds`, sums += that. `sums` has room for whole vectors, whose lanes past n get f of zeros.
template <class T, class F, class... From> FN void sumLine(T* sums, bool adds, i64 n, F f, const From*... from) {
    constexpr i64 W = gemm::LANES<T>;
    const auto put = [&](i64 j, gemm::Vector<T> term) { gemm::save(sums + j, adds ? gemm::load(sums + j) + term : term); };
    i64 j = 0;
    for (; j + W <= n; j += W) put(j, f(gemm::load(from + j)...));
    if (j < n) put(j, f(gemm::load(from + j, n - j)...));
}
