// A transformer's work on the rows of a matrix. LANES threads share a row: each takes every LANES-th number of it.
//
// Threads never talk, so an op is two launches. In the first, each thread notes two numbers about its share of the
// row. In the second, each reads the notes of its whole row, and writes its share of the result.

#define LANES 32
#define EACH_OF_SHARE(i) for (Index i = t / LANES * width + t % LANES; i < (t / LANES + 1) * width; i += LANES)
#define EACH_LANE(lane) for (Index lane = t - t % LANES; lane < t - t % LANES + LANES; lane++)

// How many numbers of a row a thread has.
DEVICE Index share(Index t, Index width) { return (width - t % LANES + LANES - 1) / LANES; }

// The mean of the share, and the sum of its squared deviations.
KERNEL note_moments(Index threads, const Real* x, Real* notes, Index width) {
    Index t = thread_index();
    if (t >= threads) return;
    Real mean = 0, squares = 0;
    EACH_OF_SHARE(i) mean += x[i];
    if (share(t, width)) mean /= share(t, width);
    EACH_OF_SHARE(i) squares += (x[i] - mean) * (x[i] - mean);
    notes[t] = mean, notes[threads + t] = squares;
}

// The row's squared deviations are those within the shares, and those of the shares' means.
KERNEL layer_norm(Index threads, const Real* x, const Real* notes, const Real* gamma, const Real* beta, Real* y,
                  Index width, Real eps) {
    Index t = thread_index(), start = t / LANES * width;
    if (t >= threads) return;
    Real mean = 0, squares = 0;
    EACH_LANE(lane) mean += notes[lane] * share(lane, width);
    mean /= width;
    EACH_LANE(lane) squares += notes[threads + lane] + (notes[lane] - mean) * (notes[lane] - mean) * share(lane, width);
    Real scale = 1 / sqrt(squares / width + eps);
    EACH_OF_SHARE(i) y[i] = (x[i] - mean) * scale * gamma[i - start] + beta[i - start];
}

// The largest score of the share, and the sum of exp(score - largest). Scores that are masked, as -inf, count for 0.
KERNEL note_exponentials(Index threads, const Real* scores, Real* notes, Index width, Real minus_infinity) {
    Index t = thread_index();
    if (t >= threads) return;
    Real largest = minus_infinity, total = 0;
    EACH_OF_SHARE(i) largest = scores[i] > largest ? scores[i] : largest;
    EACH_OF_SHARE(i) total += scores[i] == minus_infinity ? 0 : exp(scores[i] - largest);
    notes[t] = largest, notes[threads + t] = total;
}

// In place.
KERNEL softmax(Index threads, Real* scores, const Real* notes, Index width) {
    Index t = thread_index();
    if (t >= threads) return;
    Real largest = notes[t], total = 0;
    EACH_LANE(lane) largest = notes[lane] > largest ? notes[lane] : largest;
    EACH_LANE(lane) total += notes[threads + lane] * exp(notes[lane] - largest);
    EACH_OF_SHARE(i) scores[i] = exp(scores[i] - largest) / total;
}

// The normal distribution's integral up to x; and if asked, that times x, which is GELU.
KERNEL normal_cdf(Index threads, const Real* x, Real* y, Index times_x) {
    Index t = thread_index();
    if (t >= threads) return;
    y[t] = erfc(x[t] * Real(-0.7071067811865476)) / 2 * (times_x ? x[t] : 1);
}
