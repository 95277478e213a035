// Images x (H, W, N, C) to columns (OH, OW, N, kh, kw, C), and back.

// A thread copies one number of one window.
KERNEL im2col(Index threads, const Real* x, Real* columns, Index batch, Index channels, Axis down, Axis across) {
    Index t = thread_index(), width = down.size * across.size * channels;
    if (t >= threads) return;
    Place output(t / width, across.outputs, batch), tap(t % width, across.size, channels);
    Index row = down.pixel(output.row, tap.row), column = across.pixel(output.column, tap.column);
    bool inside = down.holds(row) && across.holds(column);
    columns[t] = inside ? x[((row * across.pixels + column) * batch + output.d) * channels + tap.d] : 0;
}

// A thread fetches one pixel's share from each window that holds it. If windows added to pixels instead, two threads
// could meet, and the sums would differ from run to run.
KERNEL col2im(Index threads, const Real* columns, Real* x, Index batch, Index channels, Axis down, Axis across) {
    Index t = thread_index();
    if (t >= threads) return;
    Place at(t / channels, across.pixels, batch);
    Real sum = 0;
    for (Index r = down.first_output(at.row); r <= down.last_output(at.row); r++)
        for (Index c = across.first_output(at.column); c <= across.last_output(at.column); c++) {
            Index below = at.row - down.pixel(r, 0), right = at.column - across.pixel(c, 0);
            if (below % down.dilation || right % across.dilation) continue;  // the pixel is between two taps
            Index window = (r * across.outputs + c) * batch + at.d;
            Index tap = below / down.dilation * across.size + right / across.dilation;
            sum += columns[(window * down.size * across.size + tap) * channels + t % channels];
        }
    x[t] = sum;
}
