// The optimisers' rules, as optimizers.py gives them. A thread takes one weight w, its gradient g and its state.
//
// One launch serves many parameters, as if their arrays lay end to end. `Arrays` holds where each is in memory, and
// `Starts` the number of its first element in that row.

#define ARRAYS 64
struct Arrays { Real* at[ARRAYS]; };
struct Starts { Index at[ARRAYS]; };

// Element t of the row is element i of array k.
struct Element {
    Index k = 0, i;
    DEVICE Element(Index t, const Starts& starts) {
        for (int step = ARRAYS / 2; step; step /= 2) k += starts.at[k + step] <= t ? step : 0;
        i = t - starts.at[k];
    }
    DEVICE Real& of(const Arrays& arrays) const { return arrays.at[k][i]; }
};

KERNEL sgd(Index threads, Arrays w, Arrays g, Starts starts, Real lr) {
    if (thread_index() >= threads) return;
    Element e(thread_index(), starts);
    e.of(w) -= lr * e.of(g);
}

KERNEL momentum(Index threads, Arrays w, Arrays g, Arrays v, Starts starts, Real lr, Real momentum) {
    if (thread_index() >= threads) return;
    Element e(thread_index(), starts);
    e.of(w) += e.of(v) = momentum * e.of(v) - lr * e.of(g);
}

KERNEL adagrad(Index threads, Arrays w, Arrays g, Arrays h, Starts starts, Real lr, Real eps) {
    if (thread_index() >= threads) return;
    Element e(thread_index(), starts);
    Real gradient = e.of(g), squares = e.of(h) += gradient * gradient;
    e.of(w) -= lr * gradient / (sqrt(squares) + eps);
}

// The rates are 1 - beta1 and 1 - beta2.
KERNEL adam(Index threads, Arrays w, Arrays g, Arrays m, Arrays v, Starts starts, Real lr, Real rate1, Real rate2,
            Real eps, Real shrink) {
    if (thread_index() >= threads) return;
    Element e(thread_index(), starts);
    Real gradient = e.of(g), mean = e.of(m) += rate1 * (gradient - e.of(m));
    Real squares = e.of(v) += rate2 * (gradient * gradient - e.of(v));
    e.of(w) = shrink * e.of(w) - lr * mean / (sqrt(squares) + eps);
}

// As `fold` in sums.cu, of the squares.
KERNEL fold_squares(Index threads, Real* out, Arrays g, Starts starts, Index size) {
    Index t = thread_index();
    if (t >= threads) return;
    Real sum = 0;
    for (Index i = t; i < size; i += threads) {
        Real gradient = Element(i, starts).of(g);
        sum += gradient * gradient;
    }
    out[t] = sum;
}

KERNEL scale(Index threads, Arrays g, Starts starts, const Real* factor) {
    if (thread_index() >= threads) return;
    Element(thread_index(), starts).of(g) *= *factor;
}
