"""Lesson 14: assignment. Which of a network's many outputs is taught each object?"""

import numpy as np
from lesson import Lesson, outline, show

from detection.boxes import cxcywh_to_xyxy
from detection.data.scenes import draw_scene
from detection.models import center, detr, grid, ssd
from detection.models.cells import cell_centres
from detection.models.matching import match

lesson = Lesson(__doc__)
side = 320
picture, truth = draw_scene(np.random.default_rng(5), (side, side), cars=(3, 3))
truth = truth.replace(labels=range(len(truth)))  # so that a label says which car it is
answers = {}  # for each detector: how many outputs it has, and the box and the car of each one that is taught a car


def squares(centres, stride):
    return np.hstack([centres - stride / 2, centres + stride / 2])


# 1. grid: the one cell that holds the centre.
cells = squares(cell_centres((7, 7), side / 7), side / 7)
taught = [grid.encode(car.moved(224 / side))[0].argmax() for car in (truth[[i]] for i in truth.labels)]
answers["grid"] = len(cells), cells[taught], truth.labels

# 2. ssd: every anchor with an IoU of 0.5, and each car's best one.
anchors = ssd.default_boxes(300) * side / 300
matches = match(anchors, truth, positive=0.5, negative=0.5)
answers["ssd"] = len(anchors), anchors[matches >= 0], matches[matches >= 0]

# 3. center: the nine cells that are nearest the centre.
centres = cell_centres((side // 8, side // 8), 8)
positives = center.assign(truth, centres)
answers["center"] = len(centres), squares(centres[positives.cell], 8), positives.label

# 4. detr: it depends on what the queries say now. These say something random, as before any training.
rng = np.random.default_rng(0)
boxes = np.hstack([rng.uniform(0.1, 0.9, (100, 2)), rng.uniform(0.1, 0.3, (100, 2))])  # centres and sizes, as shares
chances = np.full((100, 1 + len(truth)), 0.25)
((queries, cars),) = detr.hungarian_match(chances[None], boxes[None], truth.moved(1 / side))
answers["detr"] = len(boxes), cxcywh_to_xyxy(boxes[queries]) * side, cars

for axes, (name, (count, xyxy, cars)) in zip(lesson.panels(2, 2, size=(3, 3.2)).ravel(), answers.items()):
    print(f"{name:7}{count:5} outputs; for each car {np.bincount(cars).tolist()}")
    show(axes, picture, name, alpha=0.6)
    outline(axes, truth.xyxy, "black", width=0.6)
    for car, colour in enumerate(["red", "blue", "green"]):
        outline(axes, xyxy[cars == car], colour, width=1)
lesson.save()
