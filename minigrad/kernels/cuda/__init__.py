"""The fast kernels of the GPU. Each module has the signatures of its namesake in `cpu/`, and launches a `.cu` file.

The `.cu` files move numbers about, and cuBLAS does the products. No thread ever talks to another, so each kernel can
be read as the body of a loop over `thread_index()`, and the tests run it as just that, on the CPU.
"""

from minigrad.kernels.cuda import channels, columns, formulas, pool, sums, tokens, updates, winograd

__all__ = ["channels", "columns", "formulas", "pool", "sums", "tokens", "updates", "winograd"]
