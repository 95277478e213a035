// The passes of batch normalisation, over matrices (pixels, channels). A pointer that is null counts as zeros.

KERNEL affine(Index threads, const Real* x, const Real* scale, const Real* shift, const Real* x2, const Real* scale2,
              Real* y, Index channels) {
    Index t = thread_index(), c = t % channels;
    if (t >= threads) return;
    y[t] = x[t] * scale[c] + (shift ? shift[c] : 0) + (x2 ? x2[t] * scale2[c] : 0);
}

// As `fold` in sums.cu, of the products (a - centre) * (b - centre).
KERNEL fold_products(Index threads, const Real* a, const Real* b, const Real* centre, Real* out, Index size,
                     Index channels) {
    Index t = thread_index();
    if (t >= threads) return;
    Real sum = 0, middle = centre ? centre[t % channels] : 0;
    for (Index i = t; i < size; i += threads) sum += (a[i] - middle) * (b[i] - middle);
    out[t] = sum;
}
