"""The pictures in a run folder."""

from pathlib import Path
from typing import Any

import numpy as np

from detection import draw, metrics
from detection.boxes import Boxes
from detection.data.augment import Sample
from detection.data.loader import Photos
from detection.models import Detector
from detection.training.validation import Validation
from minigrad import no_grad, test_mode

SHOWN = 8  # photos on a sheet


def draw_batch(path: Path, samples: list[Sample], classes: list[str]) -> None:
    """What the model really trains on: the quickest way to see that labels are misread."""
    pictures = [draw.draw_boxes(*draw.thumbnail(s.image, s.boxes, s.image.size), classes, False) for s in samples]
    draw.sheet(pictures).save(path, compress_level=3)


def draw_results(
    folder: Path, rows: list[Any], model: Detector, photos: Photos, result: Validation, conf: float
) -> None:
    from detection import plots  # matplotlib is slow to import

    truths = [record.boxes for record in photos.records]
    plots.plot_curves(rows, folder / "curves.png")
    plots.plot_precision_recall(result.scores, folder / "precision_recall.png")
    confusion = metrics.confusion_matrix(result.found, truths, len(model.classes), conf)
    plots.plot_confusion(confusion, model.classes, folder / "confusion.png")
    _draw_detections(folder, model, photos, result.found, conf)
    _draw_worst(folder, model.classes, photos, result.found, conf)
    _draw_heatmaps(folder, model, photos)


def _draw_detections(folder: Path, model: Detector, photos: Photos, found: list[Boxes], conf: float) -> None:
    pictures = []
    for index in _spread_over(photos):
        image, boxes = draw.thumbnail(photos[index].image, found[index], photos.records[index].size)
        pictures.append(draw.draw_boxes(image, boxes[boxes.scores >= conf], model.classes))
    draw.sheet(pictures).save(folder / "detections.png", compress_level=3)


def _draw_worst(folder: Path, classes: list[str], photos: Photos, found: list[Boxes], conf: float) -> None:
    mistakes = [metrics.mistakes(boxes, record.boxes, conf) for boxes, record in zip(found, photos.records)]
    worst = np.argsort([-len(m.misses) - len(m.false_positives) for m in mistakes], kind="stable")[:SHOWN].tolist()
    pictures = []
    for index in worst:
        record = photos.records[index]
        image, boxes = draw.thumbnail(photos[index].image, found[index], record.size)
        truth = record.boxes.moved(np.divide(image.size, record.size))
        pictures.append(draw.draw_mistakes(image, boxes, truth, classes, conf))
    names = [photos.records[index].image.name for index in worst]
    draw.sheet(pictures, captions=names).save(folder / "worst.png", compress_level=3)


def _draw_heatmaps(folder: Path, model: Detector, photos: Photos) -> None:
    pictures = []
    for sample in (photos[index] for index in _spread_over(photos)):
        image = sample.image
        with no_grad(), test_mode():
            heat = model.heatmap(model(model.inputs([sample.resized(model.resize(image))])))
        if heat is None:
            return
        pictures.append(draw.draw_heatmap(draw.thumbnail(image, Boxes(), image.size)[0], heat[0]))
    draw.sheet(pictures).save(folder / "objectness.png", compress_level=3)


def _spread_over(photos: Photos) -> list[int]:
    """Photos from all through the set, since neighbours are often alike."""
    return np.linspace(0, len(photos) - 1, min(SHOWN, len(photos))).astype(int).tolist()
