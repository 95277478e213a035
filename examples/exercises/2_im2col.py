"""Task 2, after lesson 6: im2col and col2im, for one image with no padding. Use NumPy alone."""

import numpy as np


def im2col(image, size, stride):
    """An image (C, H, W) to (windows, C · size · size). Windows go row by row, each flattened as (C, size, size)."""
    raise NotImplementedError


def col2im(rows, shape, size, stride):
    """The gradient of `im2col`: an image of `shape`, with each row added where its window was."""
    raise NotImplementedError
