"""Windows on a photo, and merging what is found in them."""

import numpy as np
import pytest

from detection.boxes import Boxes, area, iou
from detection.inference import tiles


@pytest.mark.parametrize("seed", range(20))
def test_every_small_box_is_whole_in_some_window(seed):
    rng = np.random.default_rng(seed)
    size, tile = tuple(rng.integers(40, 3000, 2).tolist()), int(rng.integers(100, 900))
    whole, *grid = tiles.windows(size, tile)
    assert whole == (0, 0, *size) and bool(grid) == (max(size) > tile)
    frames, side = np.array(grid or [whole]), min(0.2 * tile - 1, *size)
    assert (frames[:, 2:] - frames[:, :2] == np.minimum(size, tile)).all() and (frames[:, 2:] <= size).all()
    corners = rng.uniform(0, np.subtract(size, side), (500, 1, 2))
    assert ((corners >= frames[:, :2]) & (corners + side <= frames[:, 2:])).all(axis=2).any(axis=1).all()


def test_no_tile_is_the_whole_photo_and_changes_nothing():
    found = Boxes([[0, 0, 5, 5], [0, 0, 5, 5]])
    assert tiles.merge([found], tiles.windows((4000, 3000), 0)) is found


def seen_in(window, truth, rng):
    """What a good detector gives: all that shows of each object, a pixel off, and as sure of a part as of a whole."""
    x0, y0, x1, y1 = window
    seen = truth.moved(shift=(-x0, -y0)).clipped(x1 - x0, y1 - y0)
    seen = seen[area(seen.xyxy) > 0]
    seen = seen.replace(xyxy=seen.xyxy + rng.uniform(-1, 1, (len(seen), 4)), scores=rng.uniform(0.6, 1, len(seen)))
    return seen[area(seen.xyxy) > 0]


@pytest.mark.parametrize("whole_photo_sees", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_objects_of_every_size_are_found_once_and_whole(seed, whole_photo_sees):
    rng, size, truth = np.random.default_rng(seed), (2000, 1500), Boxes()
    for longest in [900, 500] + [250] * 10 + [60] * 60:
        extent = rng.uniform(longest / 2, longest, 2)
        corner = rng.uniform(0, size - extent)
        if not iou(new := np.array([[*corner, *corner + extent]]), truth.xyxy).any():
            truth = Boxes.concatenate([truth, Boxes(new, rng.integers(2))])
    windows = tiles.windows(size, 400)
    found = [seen_in(window, truth, rng) for window in windows]
    merged = tiles.merge([found[0] if whole_photo_sees else Boxes(), *found[1:]], windows)
    matches = (iou(merged.xyxy, truth.xyxy) > 0.8) & (merged.labels[:, None] == truth.labels)
    assert len(merged) == len(truth) and matches.any(axis=0).all() and (np.diff(merged.scores) <= 0).all()


def test_objects_that_overlap_in_one_window_both_stay():
    windows, pair = tiles.windows((700, 400), 400), Boxes([[320, 10, 360, 50], [325, 10, 365, 50]], 0, [0.9, 0.8])
    merged = tiles.merge([pair, pair, pair.moved(shift=(-300, 0))], windows)
    assert merged.xyxy.tolist() == pair.xyxy.tolist()


def test_only_unsure_boxes_are_cut_for_their_number():
    corners = np.mgrid[10:290:7, 10:290:7].reshape(2, -1).T
    many, windows = Boxes(np.hstack([corners, corners + 5])), tiles.windows((700, 400), 400)
    assert len(tiles.merge([Boxes(), many, Boxes()], windows)) == 1600
    assert len(tiles.merge([Boxes(), many.replace(scores=0.01), Boxes()], windows)) == 1000
    assert len(tiles.merge([Boxes()] * 3, windows)) == 0
