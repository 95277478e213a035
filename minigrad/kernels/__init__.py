"""Arrays in, arrays out, no graph: where the arithmetic is done, and where all the tuning lives.

`im2col` is the lesson and the oracle. The rest makes the same results come sooner.
"""
