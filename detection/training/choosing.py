"""Which detector to train when the user names none: `dino`, unless the photos are of the kind that COCO has taught.

In everyday scenes, `detr`'s decoder draws better boxes than a new head learns to in minutes. But it is slow to learn
classes that COCO does not tell apart. So the test is how well it does on some training photos before any training.
"""

from functools import partial

import numpy as np

from detection import metrics
from detection.boxes import Boxes, area, iou, nms
from detection.data.images import read_image
from detection.data.records import Record
from detection.models import Detector, coco
from detection.models.detr import DETR
from detection.models.dino import Dino
from detection.registry import COCO
from detection.settings import Settings
from detection.training import checkpoint
from detection.training.planning import covering_order
from detection.training.progress import say
from detection.training.schedule import now

ROUNDS = {6: 0.2, 12: 0.3, 24: 0.4}  # after so many photos, the AP50 that it must have to stay in the race
TOLD_APART = 0.75  # the share that it must keep of its AP50 with all classes as one
FEWEST_MINUTES = 1  # a shorter run has no time for a trial
SPECK = 16  # pixels, at its size
LOWEST_SCORE = 0.05


def choose_model(records: list[Record], settings: Settings) -> tuple[str, float]:
    """Its name, and the seconds that the choice took, without those of a download."""
    if settings.backbone or settings.recipe:
        is_dino = settings.backbone == Dino.default_backbone or settings.recipe in [each.name for each in Dino.recipes]
        return "dino" if is_dino else "center", 0
    if (settings.minutes or FEWEST_MINUTES) < FEWEST_MINUTES or settings.tile or not _suits_detr(records):
        return "dino", 0
    general, start = checkpoint.load(COCO, settings.device), now()
    ap50, count, passed = trial(general.at_size(DETR.size_for(records)), records)
    name = "detr" if passed else "dino"
    say(f"Chose {name}, since detr has an AP50 of {ap50:.2f} on {count} photos before training; --model overrides")
    return name, now() - start


def _suits_detr(records: list[Record]) -> bool:
    """Not if photos are crowded, or if most objects are specks to it. Those need no trial, and no download."""
    sides = np.concatenate([np.sqrt(area(record.boxes.xyxy)) / max(record.size) for record in records])
    counts = [len(record.boxes) for record in records]
    return bool(np.median(sides) * DETR.default_size >= SPECK and np.quantile(counts, 0.9) <= DETR.query_count / 2)


def trial(general: Detector, records: list[Record]) -> tuple[float, int, bool]:
    """The AP50 of COCO's detector, on how many photos, and whether that is enough. It goes on only while it is."""
    records = [record for record in records if not record.boxes.ignored.all()]
    records = [records[index] for index in covering_order(records, np.random.default_rng(0))]
    found = list[Boxes]()
    for count, needed in ROUNDS.items():
        found += general.side_by_side(partial(_detect, general), records[len(found) : count])
        truths = [record.boxes for record in records[: len(found)]]
        if (ap50 := ap50_untrained(found, truths)) < needed:
            return ap50, len(found), False
    return ap50, len(found), ap50 >= TOLD_APART * ap50_as_one_class(found, truths)


def _detect(general: Detector, record: Record) -> Boxes:
    image, size = read_image(record.image, at_least=general.size)
    return general.detect([image], LOWEST_SCORE)[0].moved(np.divide(size, image.size))


def ap50_untrained(found: list[Boxes], truths: list[Boxes]) -> float:
    """Each true class stands for the one of COCO's that its objects are most taken for. Names play no part."""
    classes = 1 + max(int(truth.labels.max()) for truth in truths)
    votes = np.zeros((classes, len(coco.CLASSES)))
    for boxes, truth in zip(found, truths):
        objects, hits = np.nonzero(iou(truth.xyxy, boxes.xyxy) >= 0.5)
        np.add.at(votes, (truth.labels[objects], boxes.labels[hits]), boxes.scores[hits])

    def renamed(boxes: Boxes) -> Boxes:
        places, labels = np.nonzero(boxes.labels[:, None] == votes.argmax(axis=1))
        return boxes[places].replace(labels=labels)

    return metrics.evaluate([renamed(boxes) for boxes in found], truths, list(map(str, range(classes)))).ap50


def ap50_as_one_class(found: list[Boxes], truths: list[Boxes]) -> float:
    found, truths = ([boxes.replace(labels=0) for boxes in each] for each in (found, truths))
    return metrics.evaluate([boxes[nms(boxes, 0.7)] for boxes in found], truths, ["any"]).ap50
