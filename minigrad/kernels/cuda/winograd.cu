// The transforms of Winograd's F(4x4, 3x3). A thread keeps one tile of one channel in its registers.
// The matrices are those of tiles.py, for the points 0, 1, -1, 1/2, -2 and infinity.

__device__ const Real A[6][4] = {
    {1, 0, 0, 0}, {1, 1, 1, 1}, {1, -1, 1, -1}, {1, 0.5, 0.25, 0.125}, {1, -2, 4, -8}, {0, 0, 0, 1}};
__device__ const Real G[6][3] = {{1, 0, 0}, {1, 1, 1}, {1, -1, 1}, {1, 0.5, 0.25}, {1, -2, 4}, {0, 0, 1}};
__device__ const Real Bt[6][6] = {
    {1, -1.5, -2, 1.5, 1, 0},
    {0, -1 / 3., 1 / 6., 5 / 6., 1 / 3., 0},
    {0, -1 / 3., 5 / 6., -1 / 6., -1 / 3., 0},
    {0, 32 / 15., 16 / 15., -32 / 15., -16 / 15., 0},
    {0, 1 / 30., -1 / 15., -1 / 30., 1 / 15., 0},
    {0, 1, -1.5, -2, 1.5, 1}};

// Unrolled, so that every index is a constant and the small arrays can stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; i++)

// points = T tile T', written as 36 numbers that are `step` apart.
template <int K>
DEVICE void to_points(const Real (&T)[6][K], const Real (&tile)[K][K], Real* points, Index step) {
    EACH(i, 6) {
        Real row[K] = {};
        EACH(j, K) EACH(k, K) row[j] += T[i][k] * tile[k][j];
        EACH(j, 6) {
            Real sum = 0;
            EACH(k, K) sum += row[k] * T[j][k];
            points[(i * 6 + j) * step] = sum;
        }
    }
}

// The way back: tile += T' points T.
template <int K>
DEVICE void from_points(const Real (&T)[6][K], const Real* points, Index step, Real (&tile)[K][K]) {
    EACH(i, 6) {
        Real row[K] = {};
        EACH(j, 6) EACH(k, K) row[k] += points[(i * 6 + j) * step] * T[j][k];
        EACH(j, K) EACH(k, K) tile[k][j] += T[i][k] * row[j];
    }
}

// Transform this thread's K x K pixels of x, for an array of points (36, tile rows, tile columns, depth).
template <int K>
DEVICE void spread(const Real (&T)[6][K], Index threads, const Real* x, Real* points, Index depth, Axis down,
                   Axis across) {
    Index t = thread_index();
    if (t >= threads) return;
    Place at(t, across.outputs, depth);
    Real tile[K][K];
    EACH(i, K) EACH(j, K) {
        Index row = down.pixel(at.row, i), column = across.pixel(at.column, j);
        tile[i][j] = down.holds(row) && across.holds(column) ? x[(row * across.pixels + column) * depth + at.d] : 0;
    }
    to_points(T, tile, points + t, threads);
}

// B' d B for the overlapping 6x6 tiles d of an image.
KERNEL spread_inputs(Index threads, const Real* x, Real* points, Index depth, Axis down, Axis across) {
    spread(Bt, threads, x, points, depth, down, across);
}

// A d A' for its 4x4 tiles d, which do not overlap.
KERNEL spread_outputs(Index threads, const Real* x, Real* points, Index depth, Axis down, Axis across) {
    spread(A, threads, x, points, depth, down, across);
}

// y = A' p A + bias. What a tile has beyond the image's edge is dropped.
KERNEL collect_outputs(Index threads, const Real* points, const Real* bias, Real* y, Index channels, Index depth,
                       Axis down, Axis across) {
    Index t = thread_index();
    if (t >= threads) return;
    Place at(t, across.outputs, depth);
    Real tile[4][4] = {}, b = bias ? bias[at.d % channels] : 0;
    from_points(A, points + t, threads, tile);
    EACH(i, 4) EACH(j, 4) {
        Index row = down.pixel(at.row, i), column = across.pixel(at.column, j);
        if (down.holds(row) && across.holds(column)) y[(row * across.pixels + column) * depth + at.d] = tile[i][j] + b;
    }
}

// G g G' for filters (3, 3, C, K), which are first turned by 180 degrees if asked. A thread takes one pair of channels.
KERNEL spread_filters(Index threads, const Real* w, Real* points, Index turn) {
    Index t = thread_index();
    if (t >= threads) return;
    Real filter[3][3];
    EACH(i, 3) EACH(j, 3) filter[i][j] = w[(turn ? 8 - (i * 3 + j) : i * 3 + j) * threads + t];
    to_points(G, filter, points + t, threads);
}

// G' p G is the gradient of the turned filters, so it is turned back.
KERNEL collect_filters(Index threads, const Real* points, Real* gw) {
    Index t = thread_index();
    if (t >= threads) return;
    Real filter[3][3] = {};
    from_points(G, points + t, threads, filter);
    EACH(i, 3) EACH(j, 3) gw[(8 - (i * 3 + j)) * threads + t] = filter[i][j];
}
