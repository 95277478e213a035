"""Telling YOLO's long rows apart, where `data.yaml` does not say what they are.

A polygon is `class x y x y x y ...`. A pose is `class x y width height` and then keypoints, each `x y` or
`x y visibility`. Read as a polygon, a pose gives a wrong box. One row can often be either, so a set is judged whole.
"""

import statistics

import numpy as np

MOST = 0.75  # the share of the rows that must agree
MAX_POINTS = 500  # more than any pose has


def are_boxes(rows: list[np.ndarray]) -> bool:
    """Whether these rows, without their class, begin with a box and are no polygons. A ValueError if in doubt."""
    if not rows:
        return False
    length = statistics.mode(map(len, rows))
    alike = [row for row in rows if len(row) == length]  # poses all have one length, and polygons seldom do
    enough = MOST * len(rows)
    if sum(map(has_known_extras, alike)) >= enough:
        return True
    if sum(map(could_be_pose, alike)) >= enough and not (length % 2 == 0 and are_outlines(alike)):
        raise ValueError(
            "the long rows could be poses or polygons, which give other boxes; "
            "in data.yaml, give the `kpt_shape` of poses, or `task: segment` for polygons"
        )
    return False


def fits(row: np.ndarray) -> bool:
    """Whether the first four values, taken for a box, stay within the photo."""
    return bool((abs(row[:2] - 0.5) + row[2:4] / 2 <= 0.52).all())


def has_known_extras(row: np.ndarray) -> bool:
    """Whether a box is followed by a confidence and a track id, or by keypoints with visibilities."""
    is_tracked = len(row) == 6 and row[5] >= 1 and row[5].is_integer() and fits(row)
    has_visibilities = len(row) % 3 == 1 and set(row[6::3]) <= {0, 1, 2}
    return min(row[2:4]) > 0 and (is_tracked or has_visibilities)


def could_be_pose(row: np.ndarray) -> bool:
    """Whether the row makes sense as a box inside the photo, with most of its keypoints within it."""
    centre, size, rest = row[:2], row[2:4], row[4:]
    if len(rest) > 3 * MAX_POINTS or not fits(row):
        return False
    for points in [rest.reshape(-1, step)[:, :2] for step in (2, 3) if len(rest) % step == 0]:
        is_hidden = (points <= 0).all(axis=1)
        if (is_hidden | (abs(points - centre) <= 0.6 * size).all(axis=1)).mean() >= MOST:  # keypoints stray a little
            return True
    return False


def are_outlines(rows: list[np.ndarray]) -> bool:
    """Whether rows of one length are too orderly to be poses. The fewer their points, the more order it takes."""
    z = np.array(rows[:20]).view(complex)  # (rows, P): points as x + iy
    edges = np.roll(z, -1, axis=1) - z
    sides = (edges[:, :, None].conj() * (z[:, None] - z[:, :, None])).imag  # [row, i, j]: point j's side of edge i
    straddles = sides * np.roll(sides, -1, axis=2) < -1e-12  # edge j has an end on each side of edge i
    is_simple = ~(straddles & straddles.mT).any(axis=(1, 2))  # no two edges cross
    is_convex = (sides.min(axis=(1, 2)) > -1e-6) != (sides.max(axis=(1, 2)) < 1e-6)
    count, points = z.shape
    if points == 4 and count < 3:  # it takes a rectangle, turned or not
        return bool((is_convex & (abs(edges[:, 0] + edges[:, 2]) < 0.01)).all())
    return points > 3 and (is_convex.mean() >= MOST or (is_simple.all() and points > 5 and count * (points - 5) >= 5))
