"""Which detector to train when the user names none: `dino`, unless the photos are of the kind that COCO has taught.

In everyday scenes, `detr`'s decoder draws better boxes than a new head learns to in minutes. But it is slow to learn
classes that COCO does not tell apart. So the test is how well it does on some training photos before any training.
"""

import numpy as np

from detection import metrics
from detection.boxes import Boxes, iou
from detection.data.images import read_image
from detection.data.records import Record
from detection.models import Detector, coco
from detection.models.detr import DETR
from detection.training.planning import covering_order
from detection.training.progress import say

ROUNDS = {6: 0.2, 12: 0.3, 24: 0.4}  # after so many photos, the AP50 that it must have to stay in the race
LOWEST_SCORE = 0.05


def choose_model(general: Detector, records: list[Record]) -> str:
    """`general` is COCO's detector. It looks at more photos only while it does well, so most sets take two seconds."""
    records = [record for record in records if not record.boxes.ignored.all()]
    records = [records[index] for index in covering_order(records, np.random.default_rng(0))]
    general, found = general.at_size(DETR.size_for(records)), list[Boxes]()
    for count, needed in ROUNDS.items():
        found += [_detect(general, record) for record in records[len(found) : count]]
        ap50 = ap50_untrained(found, [record.boxes for record in records[: len(found)]])
        if ap50 < needed:
            break
    name, verdict = ("dino", "only ") if ap50 < needed else ("detr", "")
    say(
        f"Chose {name}: before training, detr has an AP50 of {verdict}{ap50:.2f} on {len(found)} photos (--model overrides)"
    )
    return name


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
