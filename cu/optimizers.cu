// Parameter updates, in one launch for all Variables of a dtype. Gradients are descent directions, so updates add.

// A piece of one Variable: a row of the table that gpublas/training/_updates.py builds.
template <class S> struct Segment {
    S *data, *grad;
    Wide<S> *first, *second, *master;  // the rule's states, and the float32 copy of a half-precision parameter
    const i64* list;                   // for a sparse Variable: how many rows are in use, then which
    i64 count, start, stride;          // it takes entries start, start + stride, … of the list, of `count` elements each
    f64 lrMult, wdMult;

    // Calls body(offset) for each run of `count` elements. A dense segment has one.
    template <class Body> FN void eachRun(Body body) const {
        const i64 end = list ? list[0] : 1;
        ROLLED
        for (i64 k = start; k < end; k += stride) body(list ? list[1 + k] * count : 0);
    }
};

// What changes from step to step. It lives on the device, so that a replay follows it.
struct Progress {
    f64 learnRate, step, squaredNorm, lossScale, goodSteps, skips, gradScale, firstBias, secondBias;
};

template <class S> struct SquaredNorms {
    using T = Wide<S>;
    const Segment<S>* segments;
    f64* norms;

    FN void operator()(Team team, i64 row, i64) const {
        const Segment<S>& segment = segments[row];
        const S* grad = segment.grad;
        f64 sum = 0;
        segment.eachRun([&](i64 at) {
            sum += team.reduce(segment.count, Plus<f64>{}, [](i64, T g) { return f64(g) * g; }, grad + at);
        });
        if (team.leads()) norms[row] = sum;
    }
};
KERNEL(Rows, SquaredNorms, FLOATS)

template <class S> struct ClearGrads {
    const Segment<S>* segments;

    FN void operator()(Team team, i64 row, i64) const {
        const Segment<S>& segment = segments[row];
        segment.eachRun([&](i64 at) { team.each(segment.count, [](i64, Wide<S>& g) { g = 0; }, segment.grad + at); });
    }
};
KERNEL(Rows, ClearGrads, FLOATS)

template <class T> struct BeginStep {
    Progress* progress;
    f64 rescale, clipNorm, beta1, beta2;  // clipNorm is 0 for none
    i64 growAfter;                        // 0 for no loss scaling

    FN void operator()(i64, i64, i64) const {
        Progress& p = *progress;
        const f64 factor = growAfter ? rescale / p.lossScale : rescale;
        if (growAfter) adaptLossScale(p);
        if (p.skips) return;
        p.step += 1;
        p.gradScale = clipNorm > 0 ? factor * lesser(clipNorm / (abs(factor) * sqrt(p.squaredNorm) + 1e-6), 1.0) : factor;
        p.firstBias = -1 / expm1(p.step * log(beta1));  // 1 / (1 − βᵗ)
        p.secondBias = -1 / expm1(p.step * log(beta2));
    }

    // The bounds, as in gpublas/training/_updates.py, keep the scale and its inverse well inside float32.
    FN void adaptLossScale(Progress& p) const {
        const bool finite = p.squaredNorm < infinity<f64>(), grows = finite && p.goodSteps + 1 >= growAfter;
        p.skips = !finite;
        p.goodSteps = finite && !grows ? p.goodSteps + 1 : 0;
        p.lossScale = greater(0x1p-24, lesser(p.lossScale * (grows ? 2 : finite ? 1 : 0.5), 0x1p64));
    }
};
KERNEL(Each, BeginStep, REALS)

// What a rule knows of the step, in the type that it computes in. A PLAIN one has no decay and a scale of 1.
template <class T, bool PLAIN> struct Step {
    T rate, decay, beta1, beta2, rest1, rest2, epsilon, firstBias, secondBias;  // rest = 1 − beta
    T scale;                                                                    // of the gradient

    FN T scaled(T g) const { return PLAIN ? g : scale * g; }
    FN T decayed(T g, T p) const { return PLAIN ? g : scale * g - decay * p; }

    // Without gradients, a state would decay to a subnormal number and stay there, which slows a CPU. These make it 0.
    // A rule applies them last, so that its root and its division need not wait for them.
    FN T mean(T m) const { return abs(m) < leastNormal() ? T(0) : m; }
    // A mean square divides, so it is dropped only where its root is nothing beside epsilon.
    FN T meanSquare(T v) const { return v < lesser(leastNormal(), epsilon * epsilon * T(0x1p-60)) ? T(0) : v; }
    static FN T leastNormal() { return T(same<T, f64> ? 0x1p-1022 : 0x1p-126); }
};

// A rule has `states` (0 to 2) and `apply(step, p, g, states...)`, which updates p and the states of one element.
template <class S, class Rule> struct Update {
    using T = Wide<S>;
    const Segment<S>* segments;
    const Progress* progress;
    f64 weightDecay, beta1, beta2, epsilon;
    static constexpr int cost = 2 + 2 * Rule::states;

    FN void operator()(Team team, i64 row, i64) const {
        if (progress->skips) return;
        const Segment<S> segment = segments[row];
#ifdef GB_ISA
        // In its cache a CPU is bound by arithmetic, so the usual settings get a loop without their two products.
        if constexpr (same<S, f32>)
            if (progress->gradScale == 1 && weightDecay * segment.wdMult == 0) return run<true>(team, segment);
#endif
        run<false>(team, segment);
    }

    template <bool PLAIN> FN void run(Team team, const Segment<S>& segment) const {
        segment.eachRun([&](i64 at) {
            if constexpr (Rule::states == 0) walk<PLAIN>(team, segment, at);
            else if constexpr (Rule::states == 1) walk<PLAIN>(team, segment, at, segment.first + at);
            else walk<PLAIN>(team, segment, at, segment.first + at, segment.second + at);
        });
    }

    template <bool PLAIN, class... State>
    FN void walk(Team team, const Segment<S>& segment, i64 at, State*... states) const {
        const Step<T, PLAIN> step{T(progress->learnRate * segment.lrMult), T(weightDecay * segment.wdMult), T(beta1),
                                  T(beta2), T(1 - beta1), T(1 - beta2), T(epsilon), T(progress->firstBias),
                                  T(progress->secondBias), T(progress->gradScale)};
        const S* grad = segment.grad + at;

        if constexpr (same<S, T>) {
            const auto update = [=](i64, T& p, T g, State&... state) { Rule::apply(step, p, g, state...); };
            team.each(segment.count, update, segment.data + at, grad, states...);
        } else {
            const auto update = [=](i64, T& p, T g, T& master, State&... state) {
                // A parameter that is not its master's rounding was set from outside, or this is the first step.
                master = widen(convert<S>(master)) == p ? master : p;
                Rule::apply(step, master, g, state...);
                p = master;
            };
            team.each(segment.count, update, segment.data + at, grad, segment.master + at, states...);
        }
    }
};

struct SgdRule {
    static constexpr int states = 0;
    template <class T, bool PLAIN> static FN void apply(const Step<T, PLAIN>& s, T& p, T g) { p += s.rate * s.decayed(g, p); }
};
template <class S> using Sgd = Update<S, SgdRule>;
KERNEL(Rows, Sgd, FLOATS)

struct MomentumRule {
    static constexpr int states = 1;
    template <class T, bool PLAIN> static FN void apply(const Step<T, PLAIN>& s, T& p, T g, T& m) {
        m = s.beta1 * m + s.rate * s.decayed(g, p);
        p += m;
        m = s.mean(m);
    }
};
template <class S> using Momentum = Update<S, MomentumRule>;
KERNEL(Rows, Momentum, FLOATS)

struct NesterovRule {
    static constexpr int states = 1;
    template <class T, bool PLAIN> static FN void apply(const Step<T, PLAIN>& s, T& p, T g, T& m) {
        const T move = s.rate * s.decayed(g, p);
        m = s.beta1 * m + move;
        p += s.beta1 * m + move;
        m = s.mean(m);
    }
};
template <class S> using Nesterov = Update<S, NesterovRule>;
KERNEL(Rows, Nesterov, FLOATS)

// Divides by the root of the squares' sum, or else of their moving mean.
template <bool sums> struct RootRule {
    static constexpr int states = 1;
    template <class T, bool PLAIN> static FN void apply(const Step<T, PLAIN>& s, T& p, T g, T& v) {
        g = s.decayed(g, p);
        v = sums ? v + g * g : s.beta2 * v + s.rest2 * g * g;
        p += s.rate * g / (sqrt(v) + s.epsilon);
        if constexpr (!sums) v = s.meanSquare(v);
    }
};
template <class S> using AdaGrad = Update<S, RootRule<true>>;
KERNEL(Rows, AdaGrad, FLOATS)
template <class S> using RmsProp = Update<S, RootRule<false>>;
KERNEL(Rows, RmsProp, FLOATS)

// v and u are the mean squares of the gradients and of the steps.
struct AdaDeltaRule {
    static constexpr int states = 2;
    template <class T, bool PLAIN> static FN void apply(const Step<T, PLAIN>& s, T& p, T g, T& v, T& u) {
        g = s.decayed(g, p);
        v = s.beta2 * v + s.rest2 * g * g;
        const T move = g * sqrt((u + s.epsilon) / (v + s.epsilon));
        u = s.beta2 * u + s.rest2 * move * move;
        p += s.rate * move;
        v = s.meanSquare(v), u = s.meanSquare(u);
    }
};
template <class S> using AdaDelta = Update<S, AdaDeltaRule>;
KERNEL(Rows, AdaDelta, FLOATS)

template <bool decoupled> struct AdamRule {
    static constexpr int states = 2;
    template <class T, bool PLAIN> static FN void apply(const Step<T, PLAIN>& s, T& p, T g, T& m, T& v) {
        g = decoupled ? s.scaled(g) : s.decayed(g, p);
        if constexpr (decoupled && !PLAIN) p -= s.rate * s.decay * p;
        m = s.beta1 * m + s.rest1 * g;
        v = s.beta2 * v + s.rest2 * g * g;
        p += s.rate * s.firstBias * m / (sqrt(v * s.secondBias) + s.epsilon);
        m = s.mean(m), v = s.meanSquare(v);
    }
};
template <class S> using Adam = Update<S, AdamRule<false>>;
KERNEL(Rows, Adam, FLOATS)
template <class S> using AdamW = Update<S, AdamRule<true>>;
KERNEL(Rows, AdamW, FLOATS)
