"""Lesson 16: a vision transformer. What DINOv2 makes of a picture, and how far one linear layer gets on that."""

import numpy as np
from lesson import Lesson, outline, show

from detection.backbones import make_backbone
from detection.data.scenes import KINDS, draw_scene
from detection.models.box_classifier import discriminant
from minigrad import no_grad, pretrained, test_mode

lesson = Lesson(__doc__)
rng = np.random.default_rng(0)
side, count = (96, 6) if lesson.quick else (320, 80)
pictures, truths = zip(*[draw_scene(rng, (side, side), cars=(4, 5)) for _ in range(count)])
dinov2, resnet = (make_backbone(name, np.random.default_rng(0)) for name in ("dinov2-small", "resnet18"))
if not lesson.quick:
    dinov2.load_pretrained()
    resnet.load_pretrained()


def maps_of(backbone, pictures):
    """(N, rows, columns, channels): a vector for each 16×16 px."""
    with no_grad(), test_mode():
        maps = [backbone.deep_map(pretrained.normalize(np.asarray(picture)[None])).data for picture in pictures]
    return np.concatenate(maps).transpose(0, 2, 3, 1)


def mean_in(cells, box):
    x0, y0, x1, y1 = box / 16
    return cells[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))].mean(axis=(0, 1))


# 1. The last block's tokens. To see 384 numbers, take the three directions in which they differ most as colours.
scene, cars = draw_scene(np.random.default_rng(5), (2 * side, 2 * side), cars=(3, 3))
cells = maps_of(dinov2, [scene])[0, :, :, 384:]
tokens = cells.reshape(-1, 384) - cells.mean(axis=(0, 1))
colours = tokens @ np.linalg.svd(tokens, full_matrices=False)[2][:3].T
panels = lesson.panels(2, 2, size=(3.2, 3)).ravel()
show(panels[0], scene, "a scene")
show(panels[1], (colours / colours.std(axis=0) / 5 + 0.5).clip(0, 1).reshape(*cells.shape[:2], 3), "its tokens")

# 2. Which tokens are like the one in the middle of a car?
x0, y0, x1, y1 = cars.xyxy[0]
column, row = int((x0 + x1) / 32), int((y0 + y1) / 32)
unit = (tokens / np.linalg.norm(tokens, axis=1, keepdims=True)).reshape(cells.shape)
show(panels[2], unit @ unit[row, column], "likeness to one token", cmap="magma", vmin=0)
outline(panels[2], [np.array([column, row, column + 1, row + 1]) - 0.5], "cyan")

# 3. Three kinds of feature for the same pictures.
features = {
    "DINOv2": maps_of(dinov2, pictures),
    "ResNet18": maps_of(resnet, pictures),
    "colours": np.float32([picture.reduce(16) for picture in pictures]),
}

# 4. Name each car's kind with one linear layer on the mean vector in its box. It learns from few scenes.
labels = np.concatenate([truth.labels for truth in truths])
scene_of = np.repeat(np.arange(count), [len(truth) for truth in truths])
lessons, is_new, accuracy = [3] if lesson.quick else [3, 5, 10, 20, 40], scene_of >= count / 2, {}
for name, maps in features.items():
    x = np.array([mean_in(cells, box) for cells, truth in zip(maps, truths) for box in truth.xyxy])
    layers = [discriminant(x[scene_of < n], labels[scene_of < n], len(KINDS)) for n in lessons]
    accuracy[name] = [((x[is_new] @ W.T + b).argmax(axis=1) == labels[is_new]).mean() for W, b in layers]
    print(f"{name:18}", *[f"{share:4.0%}" for share in accuracy[name]], f"of new cars, after {lessons} scenes")
    panels[3].plot(lessons, accuracy[name], "o-", label=name)
panels[3].set(xlabel="scenes learned from", ylabel="share of new cars named rightly", ylim=(0, 1))
panels[3].legend(fontsize=8)
lesson.save()
