// Put before each .cu file, after two typedefs: Real is float or double, and Index is int unless arrays are huge.
// Keep these files in ASCII: CuPy writes them to disk in the system's encoding.
//
// Images lie in memory as (H, W, N, C). A pixel of the whole batch is then depth = N * C numbers in a row.
// Neighbouring threads take neighbouring numbers of that row, which is how a GPU likes to read and write.

#define KERNEL extern "C" __global__ void
#define DEVICE __device__ __forceinline__

DEVICE Index thread_index() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

// Element i of an array (rows, columns, depth), as its three indices.
struct Place {
    Index row, column, d;
    DEVICE Place(Index i, Index columns, Index depth)
        : row(i / depth / columns), column(i / depth % columns), d(i % depth) {}
};

// How a window slides along one axis of an image.
struct Axis {
    Index pixels, outputs, size, stride, pad, dilation;

    // The pixel under one tap of an output's window. It may lie in the padding.
    DEVICE Index pixel(Index output, Index tap) const { return output * stride + tap * dilation - pad; }
    DEVICE bool holds(Index pixel) const { return 0 <= pixel && pixel < pixels; }

    // The first and the last of the outputs whose windows span a pixel.
    DEVICE Index first_output(Index pixel) const {
        Index beyond = pixel + pad - (size - 1) * dilation;
        return beyond <= 0 ? 0 : (beyond + stride - 1) / stride;
    }
    DEVICE Index last_output(Index pixel) const {
        Index last = (pixel + pad) / stride;
        return last < outputs ? last : outputs - 1;
    }
};
