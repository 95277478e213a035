import itertools

import numpy as np
import pytest
from PIL import Image

from detection.boxes import iou
from detection.data import read_dataset
from detection.data.loader import Photos
from detection.data.scenes import draw_scene
from detection.models.rcnn import selective_search as search
from detection.models.rcnn.fast_rcnn import FastRCNN


def naive_hierarchy(segments, planes, bins):
    """The paper's algorithm 1, with every region a mask and every similarity found again from the pixels."""

    def box(mask):
        rows, columns = np.nonzero(mask)
        return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]

    def histogram(mask):
        return np.concatenate([np.bincount(plane[mask], minlength=bins) for plane in planes]) / mask.sum() / len(planes)

    def touch(a, b):
        return any((p[1:] & q[:-1]).any() for p, q in [(a, b), (b, a), (a.T, b.T), (b.T, a.T)])

    def similarity(pair):
        (a, b), (x0, y0, x1, y1) = pair, box(pair[0] | pair[1])
        size, fill = 1 - (a | b).mean(), 1 - ((x1 - x0) * (y1 - y0) - (a | b).sum()) / a.size
        return np.minimum(histogram(a), histogram(b)).sum() + size + fill

    masks = [segments == number for number in range(segments.max() + 1)]
    boxes = [box(mask) for mask in masks]
    while len(masks) > 1:
        a, b = max((pair for pair in itertools.combinations(masks, 2) if touch(*pair)), key=similarity)
        masks = [mask for mask in masks if mask is not a and mask is not b] + [a | b]
        boxes.append(box(a | b))
    return boxes


@pytest.mark.parametrize("seed", range(3))
def test_grouping_matches_the_papers_algorithm(seed):
    rng = np.random.default_rng(seed)
    centres, planes = rng.uniform(0, [30, 41], (12, 2)), rng.integers(0, 6, (2, 30, 41))
    segments = np.linalg.norm(np.indices((30, 41)).transpose(1, 2, 0)[:, :, None] - centres, axis=3).argmin(axis=2)
    histograms = search.histograms(segments, planes, 6)
    regions = search.Regions(np.bincount(segments.ravel()), search.boxes_of(segments), histograms)
    assert search.group(regions, search.neighbours(segments)).tolist() == naive_hierarchy(segments, planes, 6)


def test_texture_tells_apart_what_colour_cannot():
    stripes = np.indices((24, 24)) // 3 % 2
    channels = np.hstack([stripes[0], stripes[0], stripes[1]])[..., None].repeat(3, axis=2).astype(float)
    segments = np.indices((24, 72))[1] // 24
    colour = search.histograms(segments, search.colour_bins(channels), search.COLOUR_BINS)
    texture = search.histograms(segments, search.texture_bins(channels), search.TEXTURE_BINS)
    assert np.array_equal(colour[1], colour[2])
    assert np.minimum(texture[0], texture[1]).sum() > np.minimum(texture[1], texture[2]).sum() + 0.1


def test_it_finds_drawn_cars_and_the_same_boxes_each_time(rng):
    picture, cars = draw_scene(rng, (160, 128), (3, 3))
    found = search.selective_search(picture)
    assert (iou(cars.xyxy, found).max(axis=1) > 0.7).all()
    assert (found >= 0).all() and (found[:, 2:] <= picture.size).all() and np.triu(iou(found, found), 1).max() <= 0.81
    assert len(found) > 20 and np.array_equal(search.selective_search(picture, 20), found[:20])


@pytest.mark.parametrize("size", [(1, 1), (1, 64), (64, 3), (40, 30)])
def test_a_blank_picture_is_one_region(size):
    assert search.selective_search(Image.new("RGB", size, "white")).tolist() == [[0, 0, *size]]


@pytest.mark.slow
def test_recall_on_real_photos(real_data):
    model = FastRCNN(["car"], pretrained=False)
    photos = Photos(read_dataset(real_data / "toy-cars").split("val"), model.size, propose=model.propose)
    best = [iou(photos[i].boxes.xyxy, photos[i].proposals.xyxy).max(axis=1) for i in range(len(photos))]
    assert np.mean(np.concatenate(best) >= 0.5) >= 0.9
