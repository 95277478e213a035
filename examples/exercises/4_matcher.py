"""Task 4, after lesson 14: give each anchor its object. Use NumPy alone."""

import numpy as np

BACKGROUND, IGNORED = -1, -2


def match(overlaps, positive, negative):
    """From the IoUs (objects, anchors) to each anchor's object (anchors,), or BACKGROUND, or IGNORED.

    An anchor takes the object that it overlaps most, if that IoU is at least `positive`. Below `negative` it is
    background, and between the two it is ignored. Then each object takes its best anchor, however badly that fits;
    no two objects have the same best. A picture may have no objects.
    """
    raise NotImplementedError
