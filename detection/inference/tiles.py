"""Tiles: small objects in a large photo are looked for in windows on it, which the network sees shrunk far less.

The windows overlap, so a small object is whole in at least one. The whole photo is looked at too, for large objects.
"""

import math

import numpy as np

from detection import settings
from detection.boxes import Boxes, area, iou

type Window = tuple[int, int, int, int]  # x0, y0, x1, y1 in the photo's pixels

SMALLEST_TILE = settings.SMALLEST_TILE
OVERLAP = 0.2  # of a window's side, at least, that it shares with the next
EDGE = 0.015  # of a window's side: a box that ends this near its edge may go on beyond it
SAME = 0.5  # the IoU from which boxes from two windows are one object
INSIDE = 0.8  # the share of a part that lies in the box of its whole
MOST_BOXES, UNSURE = 1000, 0.1  # of a photo; but only boxes with a score below the second are ever cut


def windows(size: tuple[int, int], tile: int) -> list[Window]:
    """The whole photo of this (width, height); then, unless `tile` is 0 or covers it, windows of that side by rows."""
    width, height = size
    if not 0 < tile < max(size):
        return [(0, 0, width, height)]
    grid = [(x0, y0, x1, y1) for y0, y1 in _spans(height, tile) for x0, x1 in _spans(width, tile)]
    return [(0, 0, width, height), *grid]


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    side = min(tile, length)
    count = 1 + math.ceil((length - side) / (side * (1 - OVERLAP)))
    return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]


def merge(found: list[Boxes], windows: list[Window]) -> Boxes:
    """One box an object, best first, in the photo's pixels. `found[i]` has the boxes of `windows[i]`, in its pixels.

    A box that a window's edge has cut is dropped if another window, or the whole photo, has the object in one piece.
    If none has, the parts are joined.
    """
    if len(windows) == 1:
        return found[0]
    boxes = Boxes.concatenate([each.moved(shift=window[:2]) for each, window in zip(found, windows, strict=True)])
    source, frames = np.repeat(np.arange(len(found)), [len(each) for each in found]), np.array(windows)
    tile = (frames[1, 2:] - frames[1, :2]).max()
    is_large = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).max(axis=1) > (OVERLAP - 2 * EDGE) * tile
    order = np.argsort(-boxes.scores, kind="stable")
    order = order[(is_large | (source > 0))[order]]  # the windows show a small object better than the whole photo does
    order = order[: max(MOST_BOXES, (boxes.scores[order] >= UNSURE).sum())]
    boxes, source = boxes[order], source[order]

    fits = _is_clear_of_seams(boxes.xyxy, frames, EDGE * tile)
    is_whole = fits[np.arange(len(boxes)), source]
    is_part = ~is_whole & ~fits[:, 1:].any(axis=1)  # if it fits another window, that one saw more of the object
    boxes.xyxy[is_part], is_part[is_part] = _joined(boxes[is_part], frames[source[is_part]])
    is_part[is_part] = ~_is_within(boxes[is_part], boxes[is_whole | is_part], EDGE * tile)
    return _without_repeats(boxes[is_whole | is_part], source[is_whole | is_part])


def _is_clear_of_seams(xyxy: np.ndarray, frames: np.ndarray, margin: float) -> np.ndarray:
    """(boxes, windows): whether the box lies in the window, away from its edges. The photo's own edges cut nothing."""
    inwards = np.array([1, 1, -1, -1])
    return (((xyxy[:, None] - frames) * inwards >= margin) | (frames == frames[0])).all(axis=2)


def _is_within(parts: Boxes, others: Boxes, margin: float) -> np.ndarray:
    """(parts,): whether each lies in a larger box that is half as sure or more. Of any class, as a part may mislead."""
    shared = area(_cut_to(parts.xyxy[:, None], others.xyxy + [-margin, -margin, margin, margin]))
    own = area(parts.xyxy)[:, None]
    return ((shared >= INSIDE * own) & (area(others.xyxy) > own) & (others.scores >= parts.scores[:, None] / 2)).any(1)


def _joined(parts: Boxes, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best part of each object grows to hold the others. Returns the corners (N, 4), and a mask of those best.

    Two parts are of one object if they look the same in the strip that their windows (N, 4) share.
    """
    xyxy, is_free = parts.xyxy.copy(), np.ones(len(parts), bool)
    is_best = is_free.copy()
    for best in range(len(parts)):
        reached = [best] if is_free[best] else []
        is_free[best] = False
        for part in reached:  # which grows, as an object may cross many windows
            ours, theirs = _cut_to(parts.xyxy[part], frames), _cut_to(parts.xyxy, frames[part])
            shared = area(_cut_to(ours, theirs))
            agrees = (shared > SAME * (area(ours) + area(theirs) - shared)) & (frames != frames[part]).any(axis=1)
            agrees &= is_free & (parts.labels == parts.labels[best]) & (parts.scores >= parts.scores[best] / 4)
            is_free[agrees] = is_best[agrees] = False
            reached += np.flatnonzero(agrees).tolist()
        if reached:
            xyxy[best] = *parts.xyxy[reached, :2].min(axis=0), *parts.xyxy[reached, 2:].max(axis=0)
    return xyxy, is_best


def _cut_to(xyxy: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """What lies of boxes (..., 4) in frames (..., 4), which broadcast."""
    return np.clip(xyxy, frame[..., [0, 1, 0, 1]], frame[..., [2, 3, 2, 3]])


def _without_repeats(boxes: Boxes, source: np.ndarray) -> Boxes:
    """Non-maximum suppression, but only between windows: within one, the detector has said what is an object."""
    alive = np.ones(len(boxes), bool)
    for best in range(len(boxes)):
        if alive[best]:
            rivals = best + np.flatnonzero(
                (boxes.labels[best:] == boxes.labels[best]) & (source[best:] != source[best])
            )
            alive[rivals] &= iou(boxes.xyxy[[best]], boxes.xyxy[rivals])[0] <= SAME
    return boxes[alive]
