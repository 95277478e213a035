"""Lesson 8: boxes, IoU and augmentation. When the picture changes, its boxes must follow."""

import numpy as np
from lesson import Lesson, show

from detection.boxes import area, intersection, iou
from detection.data import augment
from detection.data.scenes import KINDS, draw_scene
from detection.draw import draw_boxes

lesson = Lesson(__doc__)

# 1. A box is x0, y0, x1, y1. These functions take arrays of boxes, and compare each of one with each of the other.
a, b = np.array([[10.0, 10, 50, 40]]), np.array([[30.0, 20, 70, 60]])
print(f"areas {area(a)} and {area(b)}, shared {intersection(a, b)}, IoU {iou(a, b).round(3)}")

# 2. IoU is strict, and most strict with small objects.
for side in 16, 32, 128:
    square = np.array([[0.0, 0, side, side]])
    print(f"a square of {side:3} px, 4 px off each way: IoU {iou(square, square + 4).item():.2f}")

# 3. A Sample is a picture with its boxes. Each augmentation gives a new one.
rng = np.random.default_rng(1)
sample = augment.Sample(*draw_scene(rng, (224, 224), cars=(3, 3)))
views = {
    "original": sample,
    "mirror": augment.mirror(sample, rng),
    "jitter_colour": augment.jitter_colour(sample, rng),
    "place: half the size": augment.place(sample, canvas=(224, 224), size=(112, 112), corner=(100, 20)),
    "place: twice the size": augment.place(sample, canvas=(224, 224), size=(448, 448), corner=(-90, -120)),
    "mosaic": augment.mosaic(lambda canvas: augment.random_view(sample, rng, canvas, 150, zoom=1.3), rng, 224),
}
for axes, (name, view) in zip(lesson.panels(3, 2, size=(2.0, 2.2)).ravel(), views.items()):
    print(f"{name:22} {len(view.boxes)} box(es), first {view.boxes.xyxy[:1].round().tolist()}")
    show(axes, draw_boxes(view.image, view.boxes, list(KINDS), scores=False), name)
lesson.save()
