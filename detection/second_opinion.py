"""What a box's crop looks like to a judge that has never seen that photo's labels.

A detector has learned its own training errors. So each crop becomes DINOv2's frozen features, and linear classifiers
are fitted to those of the other photos: one names the class, and one tells a well placed box from a decoy.
"""

from collections.abc import Callable
from functools import partial
from itertools import batched

import numpy as np
from PIL import Image
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from detection.backbones.dinov2 import PATCH, DINOv2Small
from detection.boxes import area, cxcywh_to_xyxy, iou, xyxy_to_cxcywh
from detection.data import Record, read_image
from minigrad import backend, no_grad, pretrained

CELLS = 8  # patches along a crop's side. The box fills all but the outer ring, which shows what is around it
COLOURS = 125
OWN = slice(COLOURS + DINOv2Small.width)  # the features of the box itself. What is around it must not sway its class
BATCH = 32
FOLDS = 5
PENALTY = 10  # on the squared weights, against the summed loss. It keeps a few wrong labels from being learned
FEWEST = 3  # examples, to know a class by

type Describer = Callable[[Record, np.ndarray], np.ndarray]


def describer(on_gpu: bool) -> Describer:
    network = DINOv2Small(np.random.default_rng(0))
    network.load_pretrained()
    if on_gpu:
        network.to_gpu()
    return partial(describe, network, on_gpu)


def describe(network: DINOv2Small, on_gpu: bool, record: Record, xyxy: np.ndarray) -> np.ndarray:
    """Features of boxes (N, 4): their colours, the mean token inside them and that around them, and the class token."""
    photo, rows = read_image(record.image)[0], [np.zeros((0, COLOURS + 3 * network.width), np.float32)]
    inside = np.pad(np.ones((CELLS - 2, CELLS - 2), bool), 1).ravel()
    for batch in batched(grown(xyxy, CELLS / (CELLS - 2)), BATCH, strict=False):
        pixels = np.array([cut(photo, box).resize((CELLS * PATCH,) * 2, Image.Resampling.BILINEAR) for box in batch])
        with no_grad():
            tokens = network.tokens(pretrained.normalize(backend.to_gpu(pixels) if on_gpu else pixels))
        first, patches = np.split(backend.to_cpu(tokens.data), [1], axis=1)
        means = [patches[:, part].mean(axis=1) for part in (inside, ~inside)]
        rows.append(np.hstack([[colours(crop) for crop in pixels], *means, first[:, 0]]))
    return np.concatenate(rows)


def colours(crop: np.ndarray) -> np.ndarray:
    """The root of the share of a box's pixels in each of 5 · 5 · 5 colours. DINOv2 was taught to overlook colour."""
    levels = crop[PATCH:-PATCH, PATCH:-PATCH].reshape(-1, 3) // 52
    return np.sqrt(np.bincount(levels @ [25, 5, 1], minlength=COLOURS) / len(levels), dtype=np.float32)


def grown(xyxy: np.ndarray, factor: float) -> np.ndarray:
    return cxcywh_to_xyxy(xyxy_to_cxcywh(xyxy) * [1, 1, factor, factor])


def cut(photo: Image.Image, xyxy: np.ndarray) -> Image.Image:
    """The whole pixels that a box touches. What lies beyond the photo is black."""
    (x0, y0), (x1, y1) = np.floor(xyxy[:2]), np.ceil(xyxy[2:])
    return photo.crop((x0, y0, x1, y1))


def decoys(record: Record, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` badly placed boxes (N, 4): labels that are moved and resized until they fit no label."""
    if not (labels := record.boxes[~record.boxes.ignored]):
        return np.zeros((0, 4))
    centre, size = np.hsplit(xyxy_to_cxcywh(rng.choice(labels.xyxy, 8 * count)), 2)
    moved = np.hstack([centre + size * rng.uniform(-0.6, 0.6, size.shape), size * rng.lognormal(0, 0.25, size.shape)])
    xyxy = cxcywh_to_xyxy(moved).clip(0, record.size * 2)
    return xyxy[(iou(xyxy, record.boxes.xyxy).max(axis=1) < 0.45) & (area(xyxy) > 0)][:count]


def held_out_chances(features: np.ndarray, targets: np.ndarray, photos: np.ndarray, classes: int) -> np.ndarray:
    """The chance (N, classes) of each row's class, as learned from the photos of the other folds.

    A row whose target is -1 is judged, and not learned from. It is NaN where there was too little to learn from.
    """
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
    features = np.pad(features, [(0, 0), (0, 1)], constant_values=10)  # a bias, large so as to escape the penalty
    chances = np.full((len(features), classes), np.nan)
    for fold in range(FOLDS):
        judged = photos % FOLDS == fold
        known = np.flatnonzero(np.bincount(targets[~judged & (targets >= 0)], minlength=classes) >= FEWEST)
        if len(known) > 1:
            taught = ~judged & np.isin(targets, known)
            weights = fit(features[taught], targets[taught, None] == known)
            chances[np.ix_(judged, known)] = softmax(features[judged] @ weights, axis=1)
    return chances


def fit(x: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Logistic regression: weights (D, K) for features (N, D) and one-hot targets (N, K). Each class counts alike."""
    share = (wanted / wanted.mean(axis=0) / wanted.shape[1]).astype(np.float32)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_chances = log_softmax(x @ flat.reshape(x.shape[1], -1).astype(np.float32), axis=1)
        gradient = x.T @ (np.exp(log_chances) * share.sum(axis=1, keepdims=True) - share)
        return -(share * log_chances).sum() + PENALTY * flat @ flat, gradient.ravel() + 2 * PENALTY * flat

    start = np.zeros(x.shape[1] * wanted.shape[1])
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    return best.x.reshape(x.shape[1], -1)
