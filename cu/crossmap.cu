// Local response normalisation across channels, for windows that reach at most REACH channels each way. A strip of
// pixels walks through the channels with its sums in progress, so each array crosses memory once and nothing is kept
// between the passes. Longer windows go to localnorms.cu.
#include "response.h"
#include "windows.h"

constexpr int REACH = 2;  // as in gpublas/nn/_localnorms.py

// Each element of a strip has streams of values, a value for each channel. `turn` comes before each channel's `push`.
//   Delay      push(k, value) returns the value from N channels ago, or 0.
//   MovingSum  push(k, term) returns the sum round the term from REACH channels ago.
#ifdef GB_ISA
// A strip is the whole span, so that memory is read in order. That halves the time once the arrays outgrow the cache.
template <class S, class Body> FN void eachWalker(Team, i64 row, i64 span, i64 size, Body body) {
    const i64 spans = divideUp(size, span), first = row % spans * span;
    body(Strip<S>{row / spans, first, int(lesser(span, size - first))});
}

// A ring of rows, and after them a row of zeros.
template <class S, int N, class T = Wide<S>> struct Delay {
    const i64 stride;  // an odd number of cache lines
    const gb::Scratch memory{(N + 1) * stride * i64(sizeof(T))};
    u32 oldest = 0;

    FN explicit Delay(const Strip<S>& strip) : stride((divideUp(strip.count * sizeof(T), 64) | 1) * 64 / sizeof(T)) {
        __builtin_memset(row(0), 0, (N + 1) * stride * sizeof(T));
    }

    FN T* row(u32 number) const { return memory.as<T>() + number * stride; }
    FN void turn() { oldest = (oldest + 1) % N; }

    FN T push(i64 k, T value) {
        const T old = row(oldest)[k];
        row(oldest)[k] = value;
        return old;
    }
};

template <class S, class T = Wide<S>> struct MovingSum {
    Delay<S, 2 * REACH> terms;
    const i32 before, after;
    const T* seen[2 * REACH];  // oldest first, and zeros outside the window

    FN MovingSum(const Strip<S>& strip, i32 before, i32 after) : terms(strip), before(before), after(after) {}

    FN void turn() {
        terms.turn();
        UNROLL
        for (int i = 0; i < 2 * REACH; i++)
            seen[i] = terms.row(i - REACH >= -before && i - REACH <= after ? (terms.oldest + i) % (2 * REACH) : 2 * REACH);
    }

    FN T push(i64 k, T term) {
        static_assert(REACH == 2);
        const T sum = seen[0][k] + seen[1][k] + seen[2][k] + seen[3][k] + keptIf(after == REACH, term);
        terms.push(k, term);
        return sum;
    }
};
#else
template <class S, class Body> FN void eachWalker(Team team, i64 row, i64 span, i64 size, Body body) {
    eachStrip<S>(team, row, span, size, body);
}

template <class S, int N, class T = Wide<S>> struct Delay {
    PerElement<S> waiting[N] = {};  // oldest first

    FN explicit Delay(const Strip<S>&) {}
    FN void turn() {}

    FN T push(i64 k, T value) {
        const T old = waiting[0][k];
        UNROLL
        for (int i = 1; i < N; i++) waiting[i - 1][k] = waiting[i][k];
        waiting[N - 1][k] = value;
        return old;
    }
};

template <class S, class T = Wide<S>> struct MovingSum {
    const i32 before, after;
    PerElement<S> pending[2 * REACH] = {};  // oldest first

    FN MovingSum(const Strip<S>&, i32 before, i32 after) : before(before), after(after) {}
    FN void turn() {}

    FN T push(i64 k, T term) {
        const auto seenAt = [&](int offset) { return keptIf((offset >= -before) & (offset <= after), term); };
        const T complete = pending[0][k] + seenAt(REACH);
        UNROLL
        for (int i = 1; i < 2 * REACH; i++) pending[i - 1][k] = pending[i][k] + seenAt(REACH - i);
        pending[2 * REACH - 1][k] = seenAt(-REACH);
        return complete;
    }
};
#endif

// A sample's channels are cut into runs of `length`, each of which is a plane to `eachWalker`.
struct Channels {
    i64 count, pixels, before, after, length;

    // Calls step(c, at, target) for each channel c that comes in while the output follows `lag` behind. at(c) is the
    // strip's offset in the nearest channel that exists. Until the sums are complete, `target` is the run's first
    // channel, which a later step overwrites.
    template <class S, class Step> FN void walk(const Strip<S>& strip, i64 lag, Step step) const {
        const i64 runs = divideUp(count, length), sample = strip.plane / runs;
        const i64 begin = (strip.plane - sample * runs) * length, end = lesser(count, begin + length);
        const auto at = [&](i64 c) { return (sample * count + greater(0LL, lesser(c, count - 1))) * pixels + strip.first; };
        for (i64 c = greater(0LL, begin - lag); c < end + lag; c++) step(c, at, at(greater(begin, c - lag)));
    }

    FN bool has(i64 c) const { return u64(c) < u64(count); }
};

template <class S> struct CrossMapResponse {
    using T = Wide<S>;
    S* out;
    const S* in;
    Channels channels;
    Response<T> response;
    static constexpr int cost = 256;  // a column is a whole run of channels

    FN void operator()(Team team, i64 row, i64 span) const {
        const i32 before = i32(channels.before), after = i32(channels.after);
        eachWalker<S>(team, row, span, channels.pixels, [&](const Strip<S>& strip) {
            MovingSum<S> squares(strip, before, after);
            channels.walk(strip, REACH, [&](i64 c, auto at, i64 target) {
                const i32 leads = channels.has(c);
                squares.turn();
                response.withPower([&](auto power) {
                    const auto step = [&](i64 k, T lead, T x, T& y) {
                        y = x * power(1 / response.base(squares.push(k, keptIf(leads, lead * lead))));
                    };
                    strip.each(step, in + at(c), in + at(c - REACH), out + target);
                });
            });
        });
    }
};
KERNEL(Rows, CrossMapResponse, FLOATS)

template <class S> struct CrossMapResponseGrad {
    using T = Wide<S>;
    S* out;
    const S *grad, *in;
    Channels channels;
    Response<T> response;
    static constexpr int cost = 256;

    FN void operator()(Team team, i64 row, i64 span) const {
        const i32 before = i32(channels.before), after = i32(channels.after);
        eachWalker<S>(team, row, span, channels.pixels, [&](const Strip<S>& strip) {
            MovingSum<S> squares(strip, before, after);
            MovingSum<S> pulls(strip, after, before);  // of g·x·d^(−β−1), over the mirrored window
            Delay<S, REACH> directs(strip);            // g·d^−β, which waits for `pulls`
            channels.walk(strip, 2 * REACH, [&](i64 c, auto at, i64 target) {
                const i32 leads = channels.has(c), centred = channels.has(c - REACH);
                squares.turn(), pulls.turn(), directs.turn();
                response.withPower([&](auto power) {
                    const auto step = [&](i64 k, T lead, T g, T x, T trail, T& dx) {
                        const T inverse = 1 / response.base(squares.push(k, keptIf(leads, lead * lead)));
                        const T direct = g * power(inverse);
                        const T pull = pulls.push(k, keptIf(centred, direct * (x * inverse)));
                        dx = directs.push(k, direct) + response.slope() * trail * pull;
                    };
                    strip.each(step, in + at(c), grad + at(c - REACH), in + at(c - REACH), in + target, out + target);
                });
            });
        });
    }
};
KERNEL(Rows, CrossMapResponseGrad, FLOATS)
