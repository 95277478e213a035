// One step of summing the columns of a matrix. Thread t adds up the elements t, t + threads, t + 2 threads and so on.
// The number of threads is a multiple of the matrix's width, so each keeps to one column.
KERNEL fold(Index threads, const Real* x, Real* out, Index size) {
    Index t = thread_index();
    if (t >= threads) return;
    Real sum = 0;
    for (Index i = t; i < size; i += threads) sum += x[i];
    out[t] = sum;
}
