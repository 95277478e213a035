"""Selective search (Uijlings et al., 2013): regions that may be objects, found with no learning at all.

The picture is cut into small segments of even colour. The two neighbours that are most alike are joined, again and
again, until one region is left, and the box of every region on the way is a proposal. No one notion of "alike" finds
every object, so this is done eight times, as in the paper's fast mode: in two colour spaces, from two segmentations,
with two measures.
"""

import heapq
from typing import NamedTuple

import numpy as np
from PIL import Image

from detection.boxes import Boxes, area, nms
from detection.errors import require

SCALES = (50, 100)  # of the segmentation; each is also the least pixels in a segment
COLOUR_BINS, TEXTURE_BINS, DIRECTIONS = 25, 10, 8
SMALLEST = 8  # pixels; a region with a shorter side is not proposed
SAME_IOU = 0.8  # of two proposals that overlap more, only the better is kept


class Regions(NamedTuple):
    """Parallel arrays. A histogram adds up to 1."""

    pixels: np.ndarray  # (R,) how many
    xyxy: np.ndarray  # (R, 4)
    histograms: np.ndarray  # (R, bins): of colour and of texture side by side, or of texture alone


def search_at(photo: Image.Image, small: Image.Image) -> Boxes:
    """The proposals in a smaller copy of a photo, in the photo's own pixels."""
    return Boxes(selective_search(small)).moved(np.divide(photo.size, small.size))


def selective_search(image: Image.Image, count: int = 2000) -> np.ndarray:
    """At most `count` boxes (P, 4) in an RGB picture, the likeliest first. The same picture gives the same boxes."""
    felzenszwalb = require("skimage.segmentation", extra="rcnn", purpose="selective search").felzenszwalb
    hierarchies = []
    for channels in colour_spaces(image):
        colour, texture = colour_bins(channels), texture_bins(channels)
        for scale in SCALES:
            segments = felzenszwalb(channels, scale, sigma=0.8, min_size=scale)
            colours, textures = histograms(segments, colour, COLOUR_BINS), histograms(segments, texture, TEXTURE_BINS)
            pixels, xyxy, pairs = np.bincount(segments.ravel()), boxes_of(segments), neighbours(segments)
            hierarchies += [group(Regions(pixels, xyxy, h), pairs) for h in (np.hstack([colours, textures]), textures)]

    # The last regions to form are the likeliest objects. A random factor keeps large ones from taking every place.
    ranks = np.concatenate([np.arange(len(boxes), 0, -1) for boxes in hierarchies])
    found = Boxes(np.concatenate(hierarchies), scores=-ranks * np.random.default_rng(0).random(len(ranks)))
    found = found[(found.xyxy[:, 2:] - found.xyxy[:, :2] >= np.minimum(SMALLEST, image.size)).all(axis=1)]
    return found.xyxy[nms(found, SAME_IOU, count)].astype(np.float32)


def colour_spaces(image: Image.Image) -> list[np.ndarray]:
    """HSV and Lab, each (H, W, 3) from 0 to 1."""
    from skimage.color import rgb2lab

    lab = (rgb2lab(np.asarray(image)) + [0, 128, 128]) / [100, 255, 255]
    return [np.asarray(image.convert("HSV")) / 255, lab]


def colour_bins(channels: np.ndarray) -> np.ndarray:
    """The bin (3, H, W) of each channel at each pixel."""
    return (np.moveaxis(channels, 2, 0) * COLOUR_BINS).astype(np.uint8).clip(0, COLOUR_BINS - 1)


def texture_bins(channels: np.ndarray) -> np.ndarray:
    """The bin (8 · 3, H, W) of how steeply each blurred channel rises in each of eight directions."""
    from skimage.filters import gaussian

    smooth = np.pad(gaussian(channels, 1, channel_axis=2).astype(np.float32), [(1, 1), (1, 1), (0, 0)], "edge")
    across, down = smooth[1:-1, 2:] - smooth[1:-1, :-2], smooth[2:, 1:-1] - smooth[:-2, 1:-1]
    slope = np.stack([across, down]).transpose(0, 3, 1, 2)
    angles = np.arange(DIRECTIONS, dtype=np.float32) * (2 * np.pi / DIRECTIONS)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    rise = np.maximum(np.tensordot(directions, slope, 1), 0)
    rise *= TEXTURE_BINS / (rise.max(axis=(0, 2, 3), keepdims=True) + 1e-3)
    return rise.astype(np.uint8).reshape(-1, *channels.shape[:2])


def histograms(segments: np.ndarray, planes: np.ndarray, bins: int) -> np.ndarray:
    """For segment numbers (H, W) and bin numbers (planes, H, W), each segment's histogram (R, planes · bins)."""
    first, length = segments * bins, (segments.max() + 1) * bins
    counts = np.hstack([np.bincount((first + plane).ravel(), minlength=length).reshape(-1, bins) for plane in planes])
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


def boxes_of(segments: np.ndarray) -> np.ndarray:
    """The box (R, 4) around each segment."""
    low, high = np.full((2, segments.max() + 1), segments.size), np.zeros((2, segments.max() + 1), int)
    for axis, places in enumerate(np.indices(segments.shape)[::-1]):
        np.minimum.at(low[axis], segments.ravel(), places.ravel())
        np.maximum.at(high[axis], segments.ravel(), places.ravel() + 1)
    return np.concatenate([low, high]).T


def neighbours(segments: np.ndarray) -> np.ndarray:
    """The pairs (E, 2) of segments that touch, each once."""
    across, down = (np.stack([s[:-1], s[1:]], axis=-1)[s[:-1] != s[1:]] for s in (segments.T, segments))
    pairs = np.concatenate([across, down])
    return np.unique(np.sort(pairs, axis=1), axis=0)


def similarity(regions: Regions, a: np.ndarray | int, b: np.ndarray, picture: int) -> np.ndarray:
    """How much each region of `a` should join its partner in `b`, in a picture of this many pixels.

    colour, texture   what their histograms share: Σ min(h_a, h_b)
    size              1 - (pixels_a + pixels_b) / picture, so that small regions join first
    fill              1 - (box around both - pixels_a - pixels_b) / picture, so that gaps are closed
    """
    shared = np.minimum(regions.histograms[a], regions.histograms[b]).sum(axis=1)
    pixels = regions.pixels[a] + regions.pixels[b]
    gap = area(_around(regions.xyxy[a], regions.xyxy[b])) - pixels
    return shared + (1 - pixels / picture) + (1 - gap / picture)


def group(segments: Regions, pairs: np.ndarray) -> np.ndarray:
    """Join the most similar neighbours until one region is left. The boxes (2R - 1, 4) of all, in order of forming."""
    count, picture = len(segments.pixels), int(segments.pixels.sum())
    regions = Regions(*(np.concatenate([column, column[1:]]) for column in segments))  # with room for those to come
    touching: dict[int, set[int]] = {region: set() for region in range(count)}  # of those not yet joined
    for a, b in pairs.tolist():
        touching[a].add(b)
        touching[b].add(a)
    queue = sorted(zip((-similarity(regions, pairs[:, 0], pairs[:, 1], picture)).tolist(), *pairs.T.tolist()))
    for new in range(count, 2 * count - 1):
        _, a, b = heapq.heappop(queue)
        while a not in touching or b not in touching:
            _, a, b = heapq.heappop(queue)
        _join(regions, a, b, new)
        touching[new] = (touching.pop(a) | touching.pop(b)) - {a, b}
        others = list(touching[new])
        for other, score in zip(others, similarity(regions, new, np.array(others, int), picture).tolist()):
            touching[other] -= {a, b}
            touching[other].add(new)
            heapq.heappush(queue, (-score, other, new))
    return regions.xyxy


def _join(regions: Regions, a: int, b: int, new: int) -> None:
    pixels, xyxy, histogram = regions
    pixels[new], xyxy[new] = pixels[a] + pixels[b], _around(xyxy[a], xyxy[b])
    histogram[new] = (pixels[a] * histogram[a] + pixels[b] * histogram[b]) / pixels[new]


def _around(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    low, high = np.minimum(a, b)[..., :2], np.maximum(a, b)[..., 2:]
    return np.concatenate([low, high], axis=-1)
