// The optimisers' rules, as optimizers.py gives them. A thread takes one weight w, its gradient g and its state.

KERNEL sgd(Index threads, const Real* g, Real* w, Real lr) {
    Index t = thread_index();
    if (t >= threads) return;
    w[t] -= lr * g[t];
}

KERNEL momentum(Index threads, const Real* g, Real* w, Real* v, Real lr, Real momentum) {
    Index t = thread_index();
    if (t >= threads) return;
    v[t] = momentum * v[t] - lr * g[t];
    w[t] += v[t];
}

KERNEL adagrad(Index threads, const Real* g, Real* w, Real* h, Real lr, Real eps) {
    Index t = thread_index();
    if (t >= threads) return;
    h[t] += g[t] * g[t];
    w[t] -= lr * g[t] / (sqrt(h[t]) + eps);
}

// The rates are 1 - beta1 and 1 - beta2.
KERNEL adam(Index threads, const Real* g, Real* w, Real* m, Real* v, Real lr, Real rate1, Real rate2, Real eps,
            Real shrink) {
    Index t = thread_index();
    if (t >= threads) return;
    m[t] += rate1 * (g[t] - m[t]);
    v[t] += rate2 * (g[t] * g[t] - v[t]);
    w[t] = shrink * w[t] - lr * m[t] / (sqrt(v[t]) + eps);
}
