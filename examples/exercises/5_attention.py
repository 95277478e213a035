"""Task 5, after lesson 15: attention with several heads and a mask. Build it of ops, but not of `F.attention`."""

import numpy as np

import minigrad.functions as F


def attention(q, k, v, heads, mask):
    """Variables q (L, D), k (S, D) and v (S, D) to a Variable (L, D).

    Head 0 has the first D / heads features of each, head 1 the next, and so on. Their results lie side by side.
    `mask` is an array (S,), which is False for the keys that no query may look at.
    """
    raise NotImplementedError
