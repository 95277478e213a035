"""Task 2, after lesson 6: im2col and col2im, for one image with no padding. Use NumPy alone."""

import numpy as np


def im2col(image, size, stride):
    """An image (C, H, W) to (windows, C · size · size). Windows go row by row, each flattened as (C, size, size)."""
    _, height, width = image.shape
    corners = [(y, x) for y in range(0, height - size + 1, stride) for x in range(0, width - size + 1, stride)]
    return np.array([image[:, y : y + size, x : x + size].ravel() for y, x in corners])


def col2im(rows, shape, size, stride):
    """The gradient of `im2col`: an image of `shape`, with each row added where its window was."""
    image = np.zeros(np.prod(shape))
    places = im2col(np.arange(image.size).reshape(shape), size, stride)
    np.add.at(image, places, rows)  # `image[places] += rows` would count a pixel once, however many windows hold it
    return image.reshape(shape)
