"""Arrays in, arrays out, no graph: where the arithmetic is done.

`im2col` and `plain` are the lesson and the oracle. `cpu/` and `cuda/` make the same results come sooner, and `selector`
picks. The other files serve both devices.
"""
