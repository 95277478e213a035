"""The upright bounds `x0, y0, x1, y1` of what labelling tools draw: polygons, turned boxes and ellipses."""

from contextlib import suppress
from typing import Any

import numpy as np

from detection.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from detection.data.records import Entry, Object
from detection.data.validate import number


def as_points(points: Any) -> np.ndarray:
    """A list of [x, y] from a file, as (N, 2)."""
    if not (isinstance(points, list) and points and all(isinstance(xy, list) and len(xy) == 2 for xy in points)):
        raise ValueError("its points are not a list of x and y")
    return np.array([[number(value, "a coordinate") for value in xy] for xy in points])


def bounds(points: np.ndarray) -> list[float]:
    return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]


def turn(points: np.ndarray, degrees: float) -> np.ndarray:
    """Points (N, 2) turned about (0, 0): clockwise as they are seen, since y runs down."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])


def ellipse(centre: np.ndarray, radii: np.ndarray, degrees: float = 0) -> list[float]:
    """With its turned half axes a and b, it is a·cos t + b·sin t, and reaches √(a² + b²) along each axis."""
    reach = np.hypot(*turn(np.diag(radii), degrees))
    return bounds(np.array([centre - reach, centre + reach]))


def rotated(xyxy: list[float], degrees: Any) -> list[float]:
    """A box that CVAT has turned about its centre."""
    with suppress(ValueError):  # no rotation, or the user's own attribute of that name
        angle, (centre, size) = number(degrees, "rotation"), xyxy_to_cxcywh(np.array(xyxy)).reshape(2, 2)
        if angle and size.min() > 0:  # a bad box stays as it is, to be reported
            return cxcywh_to_xyxy(np.concatenate([centre, abs(turn(np.diag(size), angle)).sum(axis=0)])).tolist()
    return xyxy


def join_pieces(entry: Entry) -> None:
    """Outlines of one class and one group are the pieces of an object that is partly hidden. They get one box."""
    wholes: dict[object, Object] = {}
    for item in entry.objects:
        if (whole := wholes.setdefault((item.name, item.group) if item.group else id(item), item)) is not item:
            whole.xyxy = bounds(np.reshape([whole.xyxy, item.xyxy], (4, 2)))
    entry.objects = list(wholes.values())
