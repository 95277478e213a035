"""Lesson 7: pretrained VGG16, and what it sees. With no more training, its late stages tell cars from the rest."""

import numpy as np
from lesson import Lesson, inside, show

from detection.data.scenes import draw_scene
from minigrad import no_grad
from minigrad.models import VGG16

lesson = Lesson(__doc__)
model = VGG16(pretrained=not lesson.quick, dense=False, rng=np.random.default_rng(0))
rng = np.random.default_rng(0)
half, side = (1, 128) if lesson.quick else (4, 448)  # half of the scenes are examples, and half are the test
scenes = [draw_scene(rng, (side, side), cars=(3, 4)) for _ in range(2 * half)]

panels = lesson.panels(3, 2, size=(2.2, 2.4)).ravel()
show(panels[0], scenes[half][0], "a new scene")
x, precision = np.stack([VGG16.preprocess(picture, size=None) for picture, _ in scenes]), {}
for stage in range(1, 6):
    # 1. A stage halves the map's sides, and describes each of its cells by a vector of channels.
    with no_grad():
        x = np.concatenate([model.stage(stage, one[None]).data for one in x])  # one by one, to save memory
    vectors = x.transpose(0, 2, 3, 1)  # (N, H, W, C)
    vectors = vectors / (np.linalg.norm(vectors, axis=3, keepdims=True) + 1e-12)  # the mix counts, not the strength
    cars = np.stack([inside(boxes, side, x.shape[2]) for _, boxes in scenes])

    # 2. In the first half of the scenes: how does the mean cell on a car differ from the mean cell elsewhere?
    known, known_cars = vectors[:half], cars[:half]
    direction = known[known_cars].mean(axis=0) - known[~known_cars].mean(axis=0)

    # 3. In the other half: score each cell along that direction, and pick as many of the best as there are on cars.
    scores, new_cars = vectors[half:] @ direction, cars[half:]
    best = np.argsort(-scores.ravel())[: new_cars.sum()]
    precision[stage], chance = new_cars.ravel()[best].mean(), new_cars.mean()
    print(f"stage {stage}: {str(x.shape[1:]):15} {precision[stage]:.0%} of the picked cells are on cars")
    show(panels[stage], scores[0], f"stage {stage}", cmap="magma", vmin=np.median(scores))

print(f"Picking at random would give {chance:.0%}. The model has {sum(p.size for p in model.params()):,} weights")
lesson.save()
