// Average pooling without the gathers of cu/pooling.cu, for a stride of 1 or 2 along the lines. The lines that a window
// covers are summed first. A batch of those sums, each with its padding, then lies end to end, and one long loop slides
// along them all. The extent is (maps, outputs in each).
#include "export.h"
#include "gemm/vectors.h"
#include "threads.h"

namespace GB_ISA {
#include "skeletons/rows.h"
#include "windows.h"

namespace {

#include "lines.h"

// Zeroed lines for a batch. Window o of line k is entry k·pitch + o of `ofWindows`, and covers `size` entries of `ofInputs`
// from `stride` times that. Both have zeros for the windows that reach beyond the ends.
template <class T> struct Batch {
    const Slide x;
    const i64 lines, reach = divideUp(x.size, x.stride);
    const i64 pitch = greater(x.outputs + reach - 1, divideUp(x.pad + x.inputs, x.stride));
    const i64 room = lines * pitch + reach + gemm::LANES<T>, total = reach + (1 + x.stride) * room + x.outputs;
    const gb::Scratch memory{total * i64(sizeof(T))};
    T *const ofWindows = memory.as<T>() + reach, *const ofInputs = ofWindows + room;
    T* const widths = ofInputs + x.stride * room;  // what counts of each window of a line

    APART Batch(const Slide& x, const Counted counted, i64 lines) : x(x), lines(lines) {
        __builtin_memset(memory.as<T>(), 0, total * sizeof(T));
        Team{}.each(x.outputs, [x, counted](i64 o, T& width) { width = T(counted.in(x, i32(o))); }, widths);
    }

    FN T* windowsOf(i64 k) const { return ofWindows + k * pitch; }
    FN T* inputsOf(i64 k) const { return ofInputs + k * pitch * x.stride + x.pad; }

    // With few and wide windows, the long loop would mostly slide over windows that do not exist. Those go one by one.
    FN bool hasFewWindows() const { return x.size >= gemm::LANES<T> && 2 * x.outputs < reach; }

    // Calls body(window, its first input).
    template <class Body> FN void eachWindow(Body body) const {
        for (i64 k = 0; k < lines; k++)
            for (i64 o = 0; o < x.outputs; o++) body(windowsOf(k)[o], inputsOf(k) + x.start(i32(o)));
    }

    APART void sumWindows() const {
        if (!hasFewWindows()) return x.stride == 1 ? gather<1>() : gather<2>();
        eachWindow([n = x.size](T& sum, const T* inputs) { sum = Team{}.reduce(n, Plus<T>{}, [](i64, T v) { return v; }, inputs); });
    }

    APART void shareWindows() const {
        if (!hasFewWindows()) return x.stride == 1 ? spread<1>() : spread<2>();
        eachWindow([n = x.size](T share, T* inputs) { Team{}.each(n, [=](i64, T& v) { v += share; }, inputs); });
    }

    template <int Stride> FN void gather() const {
        for (i64 tap = 0; tap < x.size; tap++)
            Team{}.each(lines * pitch, [from = ofInputs + tap](i64 o, T& sum) { sum += from[Stride * o]; }, ofWindows);
    }

    template <int Stride> FN void spread() const {
        for (i64 back = 0; back < reach; back++) {
            const bool both = Stride * back + 1 < x.size;
            const auto add = [=, to = ofInputs](i64 o, T share) {
                to[Stride * o] += share;
                if constexpr (Stride == 2) to[2 * o + 1] += keptIf(both, share);
            };
            Team{}.each(lines * pitch, add, static_cast<const T*>(ofWindows - back));
        }
    }
};

template <class S> struct AvgAlongLines {
    using T = Wide<S>;
    S* out;
    const S* in;
    Slide z;
    Window window;
    Counts counts;
    Extent extent;

    void run() const {
        inBatches(extent.rows, z.outputs, window.y.outputs, window.x.inputs, [this](Lines lines) { AvgAlongLines(*this).pool(lines); });
    }

    FN void pool(Lines lines) const {
        const Slide &y = window.y, &x = window.x;
        const Batch<T> batch(x, counts.width, lines.count);
        lines.each([&](i64 k, i64 map, i32 slice, i32 row) {
            const S* corner = in + ((map * z.inputs + greater(z.start(slice), 0)) * y.inputs + greater(y.start(row), 0)) * x.inputs;
            for (i32 deep = 0; deep < z.covered(slice); deep++)
                for (i32 down = 0; down < y.covered(row); down++)
                    sumLine(batch.inputsOf(k), deep + down > 0, x.inputs, [](auto v) { return v; }, corner + (deep * y.inputs + down) * x.inputs);
        });
        batch.sumWindows();
        lines.each([&](i64 k, i64, i32 slice, i32 row) {
            const auto mean = [area = counts.area<T>(z, y, slice, row)](auto sum, auto width) { return sum / (area * width); };
            mapLine(out + (lines.first + k) * x.outputs, x.outputs, mean, batch.windowsOf(k), batch.widths);
        });
    }
};

template <class S> struct AvgAlongLinesGrad {
    using T = Wide<S>;
    S* out;
    const S* grad;
    Slide z;
    Window window;
    Counts counts;
    Extent extent;

    void run() const {
        inBatches(extent.rows, z.inputs, window.y.inputs, window.x.inputs, [this](Lines lines) { AvgAlongLinesGrad(*this).share(lines); });
    }

    FN void share(Lines lines) const {
        const Slide &y = window.y, &x = window.x;
        const Batch<T> batch(x, counts.width, lines.count);
        lines.each([&](i64 k, i64 map, i32 slice, i32 row) {
            bool adds = false;
            for (i32 d = z.lastStarted(slice); z.reaches(d, slice); d--) {
                for (i32 i = y.lastStarted(row); y.reaches(i, row); i--, adds = true) {
                    const auto part = [area = counts.area<T>(z, y, d, i)](auto g, auto width) { return g / (width > 0 ? area * width : width + 1); };
                    sumLine(batch.windowsOf(k), adds, x.outputs, part, grad + ((map * z.outputs + d) * y.outputs + i) * x.outputs, batch.widths);
                }
            }
        });
        batch.shareWindows();
        for (i64 k = 0; k < lines.count; k++) copyLine(out + (lines.first + k) * x.inputs, batch.inputsOf(k), x.inputs);
    }
};

}  // namespace

FUSED(AvgAlongLines)
FUSED(AvgAlongLinesGrad)

}  // namespace GB_ISA
