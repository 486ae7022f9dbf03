// The strided-batched product: picks a method, and shares the work among threads.
//
// The method and every cut along k depend on the operands' shapes and strides alone. Only cuts between rows and between
// columns of C depend on the number of threads, and those change no bit.
#include "export.h"
#include "product.h"
#include "threads.h"

namespace GB_ISA::gemm {
namespace {

// Costs are estimates, in the time of one vector multiply-add.
constexpr f64 READ_COST = 2, TRANSPOSE_COST = 6, SUM_LANES_COST = 12;  // each for one vector
constexpr f64 FETCH_COST = 10;       // for a vector of a streamed B, which is seldom in a near cache
constexpr f64 CALL_COST = 200;       // to set up one block
constexpr f64 THREAD_COST = 16e3;    // the least that repays another thread
constexpr f64 LONG_TASK_COST = 4e6;  // tasks this long are worth cutting up, in case a thread falls behind

constexpr i64 STREAMED_ROWS = 48;  // the most for which fetching packed weights takes a large part of the time
constexpr i64 BUFFERED_ROWS = 480, BUFFERED_ELEMENTS = 256 << 10;  // limits on a block whose sums go through scratch
constexpr i64 PART_DEPTH = 1024, MAX_PARTS = 256, PARTED_ELEMENTS = 16 << 10;  // limits on cutting k among tasks
constexpr i64 SHORT_PART_DEPTH = 384, STREAMED_PART_DEPTH = 128, STREAMED_PART_ELEMENTS = 64 << 10;

// One way to compute a product. If `flipped`, it gives Cᵀ = Bᵀ·Aᵀ, and the other fields describe that product.
template <class E, class S> struct Method {
    using T = Wide<S>;

    Matrix<S> a, b;
    Shape shape;
    i64 strideA, strideB;
    bool flipped = false, dots = false;

    FN Method flip() const {
        return {b.transposed(), a.transposed(), {shape.n, shape.m, shape.k}, strideB, strideA, true};
    }

    FN f64 cost() const {
        const f64 m = shape.m, n = shape.n, k = wordsIn<E>(shape.k);
        const f64 across = divideUp(shape.n, LANES<T>), along = divideUp(shape.k, LANES<T> * STEP<E>);
        const f64 unflip = flipped ? n * divideUp(shape.m, LANES<T>) * (TRANSPOSE_COST + READ_COST) + CALL_COST : 0;
        if (dots) {
            const f64 readB = b.rowStride == 1 ? n * READ_COST : greater(shape.n, LANES<T>) * TRANSPOSE_COST;
            return m * n * (1.25 * along + SUM_LANES_COST) + along * (m * READ_COST + readB) + unflip;
        }
        const f64 readA = m * along * (a.columnStride == 1 ? READ_COST : 2 * READ_COST);
        const f64 readB = across * k * (b.rowStride == 1 && b.columnStride != 1 ? READ_COST + TRANSPOSE_COST : READ_COST);
        return m * (k * (across == 1 ? 1.25 : across) + across * READ_COST) + readA + readB + unflip;
    }

    // Whether there are so few rows that reading B is most of the work. Short rows of B that need no widening are
    // better read down a panel.
    FN bool streams() const {
        if (isPacked(b)) return shape.m <= STREAMED_ROWS && shape.n >= PANEL<T>;
        const bool wide = isReal<S> ? shape.n * sizeof(S) > 1024 : shape.n >= PANEL<T>;
        return !dots && b.columnStride == 1 && shape.m < (isPair<E> ? STREAMED_ROWS / 2 : 2 * FULL_ROWS) && wide;
    }

    FN Method cheapest() const {
        if (isPacked(b)) return *this;
        Method best = *this;
        f64 least = cost();
        const auto consider = [&](Method method, bool dots) __attribute__((always_inline)) {
            method.dots = dots;
            if (dots && (isPair<E> || method.a.columnStride != 1 || method.shape.n >= LANES<T>)) return;
            const f64 cost = method.cost() * 1.05;  // a doubtful gain is not worth a detour
            if (cost < least) best = method, least = cost;
        };
        consider(*this, true);
        consider(flip(), true);
        consider(flip(), false);
        return best;
    }
};

// How C is cut into blocks.
struct Grid {
    i64 height, width, down, across;
};

// The cut into at least `wanted` blocks that ends soonest, given that each block reads its own part of A and of B.
template <class T> Grid chooseGrid(Shape shape, i64 products, i64 wanted, i64 threads, bool buffered) {
    const bool tooLarge = buffered && shape.m * shape.n > BUFFERED_ELEMENTS;
    if (wanted == 1 && !tooLarge) return {shape.m, shape.n, 1, 1};
    const i64 tallest = tooLarge ? greater(BUFFERED_ROWS, BUFFERED_ELEMENTS / shape.n) : shape.m;
    const i64 panels = divideUp(shape.n, PANEL<T>);
    const i64 fewest = tooLarge ? divideUp(shape.n, BUFFERED_ELEMENTS / lesser(shape.m, BUFFERED_ROWS)) : 1;
    Grid best{};
    f64 least = 0;
    for (i64 across = fewest; across <= lesser(panels, fewest + wanted); across++) {
        const i64 width = lesser(shape.n, divideUp(panels, across) * PANEL<T>);
        const i64 height = evenPiece(shape.m, lesser(tallest, divideUp(shape.m, divideUp(wanted, across))));
        const Grid grid{height, width, divideUp(shape.m, height), divideUp(shape.n, width)};
        const f64 rounds = divideUp(products * grid.down * grid.across, threads);
        // Cuts between columns also leave each row of C in several caches, which slows the kernel that reads it next.
        const f64 time = rounds * (f64(height) * width + 16 * width + 24 * height);
        if (across == fewest || time < least) best = grid, least = time;
    }
    return best;
}

// The kernels multiply words of type E.
template <class S, class E = Wide<S>> class Product {
    using T = Wide<S>;

public:
    FN explicit Product(const Call<S>& call)
        : out{call.c, call.ldc, T(call.alpha), T(call.beta), call.bias}, epilogue(call.epilogue), batch(call.batch),
          strideC(call.strideC) {
        const auto [m, n, k] = call.shape;
        const Matrix<S> a = operand(call.a, call.lda, call.transA, m, k);
        const Matrix<S> b = call.transB == PACKED ? packedWeights(call.b, k) : operand(call.b, call.ldb, call.transB, k, n);
        method = Method<E, S>{a, b, call.shape, call.strideA, call.strideB}.cheapest();
        streams = method.streams();
        depth = tileDepth<E>(k, method.a.columnStride != 1);
    }

    void run() const {
        const i64 k = method.shape.k;
        if (const i64 parts = partsOfK(); parts > 1) return runInParts(roundUp(divideUp(k, parts), LANES<T>));

        // A half type cannot hold unfinished sums, and only some kernels can round to one.
        const bool buffered = method.flipped || !(isReal<S> || streams || (isPair<E> && k <= depth));
        forEachBlock(batch, buffered, [&](i64 group, i64 i, i64 j, i64 rows, i64 columns) {
            const Notice then{epilogue, group, i, j};
            if (!buffered) return multiply(group, i, j, 0, {rows, columns, k}, outputOf(group).from(i, j), then);
            const gb::Scratch sums(rows * columns * sizeof(T));
            multiply(group, i, j, 0, {rows, columns, k}, Output<T>{sums.as<T>(), columns});
            deliver(group, i, j, sums.as<T>(), rows, columns);
        });
    }

private:
    // A single row or column whose elements are adjacent is contiguous both ways, which opens more methods to it.
    static FN Matrix<S> operand(const S* data, i64 ld, bool transposed, i64 rows, i64 columns) {
        const Matrix<S> stored{data, (transposed ? columns : rows) == 1 ? 1 : ld, 1};
        return transposed ? stored.transposed() : stored;
    }

    // How many parts of k get sums of their own, which different threads can work out.
    FN i64 partsOfK() const {
        const auto [m, n, k] = method.shape;
        const bool small = batch * m * n <= PARTED_ELEMENTS;
        // A small C cannot keep many threads busy, and sums in parts are more accurate too.
        if (small && k >= 2 * PART_DEPTH) return lesser(k / PART_DEPTH, MAX_PARTS);
        // Where the operands lie row after row along k, a part is one run of memory, which no other thread reads.
        i64 most = 1;
        if (streams) {
            if (small && !isPacked(method.b) && k * n >= STREAMED_PART_ELEMENTS) most = k / STREAMED_PART_DEPTH;
        } else if (batch == 1 && method.a.columnStride != 1 && method.b.columnStride == 1 && m * n <= BUFFERED_ELEMENTS) {
            most = lesser(k / SHORT_PART_DEPTH, k * (m + n) / (3 * m * n));  // their sums are at most a third of the operands
        }
        return most >= 8 ? 8 : most >= 4 ? 4 : most >= 2 ? 2 : 1;
    }

    FN Output<S> outputOf(i64 group) const {
        return {out.c + group * strideC, out.ldc, out.alpha, out.beta, out.bias};
    }

    // The block at (i, j) of one group, from the products that start at p.
    template <class O>
    FN void multiply(i64 group, i64 i, i64 j, i64 p, Shape block, const Output<O>& to, const Notice& then = {}) const {
        Matrix<S> a = method.a.from(i, p), b = method.b.from(p, j);
        a.data += group * method.strideA;
        b.data += group * method.strideB;
        if (streams) return multiplyStream<E>(a, b, block, to, then);
        if constexpr (isPair<E>) {
            multiplyTilesOf<E>(a, b, block, depth, to, then);
        } else if constexpr (same<O, T>) {
            if (!method.dots) return multiplyTilesOf<E>(a, b, block, depth, to, then);
            multiplyDots(a, b, block, to);
            then(0, 0, block.m, block.n);
        }
    }

    FN void deliver(i64 group, i64 i, i64 j, const T* sums, i64 rows, i64 columns) const {
        if (method.flipped) finishInBands(group, j, i, {sums, 1, columns}, columns, rows);
        else finishInBands(group, i, j, {sums, columns, 1}, rows, columns);
    }

    FN void finishInBands(i64 group, i64 i, i64 j, Matrix<T> sums, i64 rows, i64 columns) const {
        const i64 band = epilogue ? roundUp(divideUp(NOTICE_ELEMENTS, columns), LANES<T>) : rows;
        for (i64 top = 0; top < rows; top += band) {
            const i64 height = lesser(band, rows - top);
            finishBlock<S>(sums.from(top, 0), height, columns, outputOf(group).from(i + top, j));
            Notice{epilogue, group, i, j}(top, 0, height, columns);
        }
    }

    void runInParts(i64 partDepth) const {
        const i64 m = method.shape.m, n = method.shape.n, k = method.shape.k;
        const i64 parts = divideUp(k, partDepth), size = roundUp(m * n, 64 / sizeof(T));
        const gb::Scratch scratch(batch * parts * size * sizeof(T));
        forEachBlock(batch * parts, false, [&](i64 index, i64 i, i64 j, i64 rows, i64 columns) {
            const i64 p = index % parts * partDepth;
            const Output<T> sums{scratch.as<T>() + index * size, n};
            multiply(index / parts, i, j, p, {rows, columns, lesser(partDepth, k - p)}, sums.from(i, j));
        });
        const i64 band = lesser(m, roundUp(divideUp(PARTED_ELEMENTS / 2, n), LANES<T>)), bands = divideUp(m, band);
        const auto addUp = [&](i64 task) {
            const i64 group = task / bands, top = task % bands * band, rows = lesser(band, m - top);
            T* sums = scratch.as<T>() + group * parts * size + top * n;
            for (i64 gap = 1; gap < parts; gap *= 2)
                for (i64 part = 0; part + gap < parts; part += 2 * gap)
                    for (i64 i = 0; i < rows * n; i++) sums[part * size + i] += sums[(part + gap) * size + i];
            deliver(group, top, 0, sums, rows, n);
        };
        if (bands > 1) return gb::parallelFor(batch * bands, addUp);
        for (i64 group = 0; group < batch; group++) addUp(group);
    }

    // Calls body(product, i, j, rows, columns) for blocks that cover C in each of `products` equal pieces of the work.
    template <class Body> FN void forEachBlock(i64 products, bool buffered, Body body) const {
        const Shape shape = method.shape;
        const f64 fetching = streams ? FETCH_COST * shape.k * shape.n * sizeof(S) / GB_VECTOR_BYTES : 0;
        const f64 cost = batch * (method.cost() + fetching + CALL_COST);
        const i64 threads = cost < 2 * THREAD_COST ? 1 : lesser(gb::threadCount(), i64(cost / THREAD_COST));
        if (threads == 1 && products == 1 && !buffered) return body(0, 0, 0, shape.m, shape.n);

        const i64 rounds = threads == 1 ? 1 : lesser(4, 1 + i64(cost / threads / LONG_TASK_COST));
        const Grid grid = chooseGrid<T>(shape, products, divideUp(threads * rounds, products), threads, buffered);
        const i64 blocks = products * grid.down * grid.across;
        const i64 tasks = threads == 1 ? 1 : lesser(blocks, 16 * threads);
        gb::parallelFor(tasks, [&](i64 task) {
            const i64 first = blocks * task / tasks, count = blocks * (task + 1) / tasks - first;
            i64 product = first / (grid.across * grid.down);
            i64 i = first / grid.across % grid.down * grid.height, j = first % grid.across * grid.width;
            for (i64 done = 0; done < count; done++) {
                body(product, i, j, lesser(grid.height, shape.m - i), lesser(grid.width, shape.n - j));
                if ((j += grid.width) >= shape.n) j = 0, i += grid.height;
                if (i >= shape.m) i = 0, product++;
            }
        });
    }

    Method<E, S> method;
    bool streams;
    Output<S> out;
    const gb::Epilogue* epilogue;
    i64 batch, strideC, depth;
};

}  // namespace

template <class S> void finishBlock(Matrix<Wide<S>> sums, i64 m, i64 n, const Output<S> out) {
    using T = Wide<S>;
    constexpr i64 W = LANES<T>, WIDTH = 256;
    alignas(64) T turned[W * WIDTH];
    for (i64 top = 0; top < m; top += W) {
        for (i64 left = 0; left < n; left += WIDTH) {
            const i64 rows = lesser(W, m - top), columns = lesser(WIDTH, n - left);
            Matrix<T> piece = sums.from(top, left);
            if (piece.columnStride != 1) {
                copyRows(piece, rows, columns, turned, WIDTH);
                piece = {turned, WIDTH, 1};
            }
            for (i64 i = 0; i < rows; i++) {
                const T* row = piece.at(i, 0);
                i64 j = 0;
                for (; j + W <= columns; j += W) finish(out, top + i, left + j, load(row + j), W);
                if (j < columns) finish(out, top + i, left + j, load(row + j, columns - j), columns - j);
            }
        }
    }
}

template <class T> void multiply(const Call<T>& call) { Product<T>(call).run(); }

template void multiply(const Call<f32>&);
template void multiply(const Call<f64>&);
#define INSTANTIATE(S, ...) template void finishBlock(Matrix<Wide<S>>, i64, i64, Output<S>);
FLOATS(INSTANTIATE, )

#define EXPORT_GEMM(S, ...) EXPORT(gemm_##S, Product<S>(call).run(), Call<S>)
FLOATS(EXPORT_GEMM, )

#if GB_PAIRS
// With few rows or columns, putting an operand into pairs would take longer than they save.
FN void multiplyByPairs(const Call<bf16>& call) {
    if (call.transB == PACKED || lesser(call.shape.m, call.shape.n) > FULL_ROWS) Product<bf16, Pair>(call).run();
    else Product<bf16>(call).run();
}
EXPORT(gemm_pairs, multiplyByPairs(call), Call<bf16>)
#endif

}  // namespace GB_ISA::gemm
