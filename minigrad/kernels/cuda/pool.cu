// Pooling of images x (H, W, depth) to y (OH, OW, depth). A thread makes one number of the result.

// Call visit(i) with the index into x of each pixel in the window of y's element t, row by row.
template <class Visit>
DEVICE void each_pixel(Index t, Index depth, Axis down, Axis across, Visit visit) {
    Place at(t, across.outputs, depth);
    for (Index i = 0; i < down.size; i++)
        for (Index j = 0; j < across.size; j++) {
            Index row = down.pixel(at.row, i), column = across.pixel(at.column, j);
            if (down.holds(row) && across.holds(column)) visit((row * across.pixels + column) * depth + at.d);
        }
}

// Call visit(i) with the index into y of each window that holds x's element t.
template <class Visit>
DEVICE void each_window(Index t, Index depth, Axis down, Axis across, Visit visit) {
    Place at(t, across.pixels, depth);
    for (Index r = down.first_output(at.row); r <= down.last_output(at.row); r++)
        for (Index c = across.first_output(at.column); c <= across.last_output(at.column); c++)
            visit((r * across.outputs + c) * depth + at.d);
}

KERNEL max_pool(Index threads, const Real* x, Real* y, Real lowest, Index depth, Axis down, Axis across) {
    Index t = thread_index();
    if (t >= threads) return;
    Real best = lowest;
    each_pixel(t, depth, down, across, [&](Index i) {
        if (x[i] > best || x[i] != x[i]) best = x[i];  // a NaN wins, as in NumPy
    });
    y[t] = best;
}

KERNEL sum_pool(Index threads, const Real* x, Real* y, Index depth, Axis down, Axis across) {
    Index t = thread_index();
    if (t >= threads) return;
    Real sum = 0;
    each_pixel(t, depth, down, across, [&](Index i) { sum += x[i]; });
    y[t] = sum;
}

KERNEL upsample(Index threads, const Real* y, Real* x, Index depth, Axis down, Axis across) {
    Index t = thread_index();
    if (t >= threads) return;
    Real sum = 0;
    each_window(t, depth, down, across, [&](Index window) { sum += y[window]; });
    x[t] = sum;
}

// A pixel gets the gradient of each window that it won: it equals the maximum y, and no earlier pixel does.
KERNEL max_pool_gradient(Index threads, const Real* gy, const Real* x, const Real* y, Real* out, Index depth,
                         Axis down, Axis across) {
    Index t = thread_index();
    if (t >= threads) return;
    Real sum = 0;
    each_window(t, depth, down, across, [&](Index window) {
        bool won = x[t] == y[window];
        if (won) each_pixel(window, depth, down, across, [&](Index i) { won = won && !(i < t && x[i] == x[t]); });
        if (won) sum += gy[window];
    });
    out[t] = sum;
}
