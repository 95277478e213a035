"""Draw the pictures of detectors.md, and print its table of what `yolov1` misses.

    python docs/draw_detectors.py runs/pictures

It trains `ssd` and `yolov1` on crowded drawn scenes, for a few minutes each, unless that folder holds them already.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage.segmentation import felzenszwalb

import detection
from detection import draw
from detection.boxes import Boxes, area, iou, xyxy_to_cxcywh
from detection.data import read_dataset
from detection.data.augment import Sample
from detection.data.images import read_image
from detection.data.scenes import draw_scene, write_scenes
from detection.models import ssd, yolov1
from detection.models.cells import cell_corners
from detection.models.matching import match
from detection.models.rcnn.selective_search import colour_spaces, selective_search
from minigrad import no_grad, test_mode

SIDE = 448
SMALL = 56  # pixels: the root of a small car's area is below this


def trained(name, folder):
    if not (folder / name / "detections.png").exists():
        detection.train(folder / "scenes", name, epochs=12, single_class=True, device="cpu", out=folder / name)
    return detection.load(folder / name / "last.h5")


def outlined(image, xyxy, colour, width=1):
    picture = image.copy()
    pen = ImageDraw.Draw(picture)
    for box in xyxy.tolist():
        pen.rectangle(box, outline=colour, width=width)
    return picture


def save(name, pictures):
    """One row of pictures, from a dict by caption."""
    page = draw.sheet(list(pictures.values()), len(pictures), list(pictures), cell=340)
    page.save(Path(__file__).with_name(f"{name}.jpg"), quality=75, optimize=True, subsampling=0)


def draw_proposals(scene):
    image = scene.image.resize((320, 320))
    segments = felzenszwalb(colour_spaces(image)[1], 100, sigma=0.8, min_size=100)
    colours = np.random.default_rng(0).integers(60, 256, (segments.max() + 1, 3), np.uint8)
    proposals = selective_search(image) * SIDE / 320
    best = proposals[iou(scene.boxes.xyxy, proposals).argmax(axis=1)]
    save("proposals", {
        f"{len(colours)} segments to join": Image.fromarray(colours[segments]).resize((SIDE, SIDE), 0),
        f"The first 50 of {len(proposals)} proposals": outlined(scene.image, proposals[:50], draw.FALSE_ALARM_COLOUR),
        "The best fit to each car": outlined(scene.image, best, draw.HIT_COLOUR, 3),
    })  # fmt: skip


def draw_anchors(scene):
    priors, sides = ssd.default_boxes(300) * SIDE / 300, ssd.map_sides(300)
    counts = [side * side * (len(ratios) + 1) for side, ratios in zip(sides, ssd.RATIOS)]
    maps, pictures = np.split(priors, np.cumsum(counts)[:-1]), {}
    for level in 1, 3:
        cells = maps[level].reshape(sides[level], sides[level], -1, 4)
        centres = xyxy_to_cxcywh(cells[:, :, 0]).reshape(-1, 4)[:, :2]
        dotted = outlined(scene.image, np.hstack([centres - 1.5, centres + 1.5]), draw.INK, 2)
        caption = f"The {sides[level]} by {sides[level]} map, and one cell's anchors"
        pictures[caption] = outlined(dotted, cells[sides[level] // 2, sides[level] // 2], draw.FALSE_ALARM_COLOUR, 2)
    matched = priors[match(priors, scene.boxes, ssd.MATCH_IOU, ssd.MATCH_IOU) >= 0]
    picture = outlined(outlined(scene.image, matched, draw.FALSE_ALARM_COLOUR), scene.boxes.xyxy, draw.HIT_COLOUR, 4)
    save("anchors", pictures | {f"{len(matched)} of {len(priors):,} match a car": picture})


def draw_nms(scene, detector):
    with no_grad(), test_mode():
        xyxy, scores = detector.candidates(detector(detector.as_batch([detector.resize(scene.image)])))
    before = xyxy.data[0, scores.data[0, :, 0] >= detector.threshold] * SIDE / detector.size
    after = detector.predict(scene.image)
    save("nms", {
        f"Before NMS: {len(before)} boxes": outlined(scene.image, before, draw.class_colour(0), 2),
        f"After: {len(after)}": draw.draw_boxes(scene.image, after, ["car"]),
    })  # fmt: skip


def shares_a_cell(truth):
    cells = xyxy_to_cxcywh(truth.xyxy)[:, :2] // yolov1.CELL
    return (cells[:, None] == cells).all(axis=2).sum(axis=1) > 1


def draw_misses(scenes, detectors):
    """The scene in which most cars share a cell."""
    scene, pictures = max(scenes, key=lambda scene: shares_a_cell(scene.boxes).sum()), {}
    for detector in detectors:
        picture = scene.image
        if detector.name == "yolov1":
            corners = cell_corners((7, 7), yolov1.CELL)
            picture = outlined(picture, np.hstack([corners, corners + yolov1.CELL]), draw.INK)
        found = detector.predict(scene.image)
        picture = outlined(picture, found.xyxy, draw.HIT_COLOUR, 3)
        missed = scene.boxes[~is_found(scene.boxes, found)]
        caption = f"{detector.name} finds {len(scene.boxes) - len(missed)} of {len(scene.boxes)}"
        pictures[caption] = draw.draw_mistakes(picture, Boxes(), missed, ["car"], 0)
    save("misses", pictures)


def is_found(truth, found):
    """Whether each car is the best fit of some detection, with an IoU of 0.5 or more."""
    overlaps = iou(found.xyxy, truth.xyxy)
    return np.isin(np.arange(len(truth)), overlaps.argmax(axis=1)[overlaps.max(axis=1) >= 0.5])


def print_recall(scenes, detectors):
    small = np.concatenate([area(scene.boxes.xyxy) < SMALL**2 for scene in scenes])
    shared = np.concatenate([shares_a_cell(scene.boxes) for scene in scenes])
    hits = [np.concatenate([is_found(s.boxes, detector.predict(s.image)) for s in scenes]) for detector in detectors]
    print("| Cars | Count |", " | ".join(f"`{detector.name}`" for detector in detectors), "|")
    for name, group in {"Large": ~small & ~shared, "Small": small & ~shared, "Sharing a cell": shared}.items():
        print(f"| {name} | {group.sum()} |", " | ".join(f"{hit[group].mean():.0%}" for hit in hits), "|")


def main():
    (folder,) = map(Path, sys.argv[1:])
    if not (folder / "scenes").exists():
        write_scenes(folder / "scenes", train=150, val=100, cars=(4, 14))
    records = read_dataset(folder / "scenes").split("val")
    crowded = [Sample(read_image(record.image)[0], record.boxes.replace(labels=0)) for record in records]
    detectors = [trained(name, folder) for name in ("yolov1", "ssd")]
    scene = Sample(*draw_scene(np.random.default_rng(3), (SIDE, SIDE), cars=(3, 3)))
    draw_proposals(scene)
    draw_anchors(scene)
    draw_nms(scene, detectors[1])
    draw_misses(crowded, detectors)
    print_recall(crowded, detectors)


if __name__ == "__main__":
    main()
