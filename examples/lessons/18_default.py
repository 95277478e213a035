"""Lesson 18: the default detector. Take its parts away, one at a time, and see what each is worth."""

import time

import numpy as np
from lesson import Lesson, show

import minigrad.functions as F
from detection import metrics
from detection.data.augment import Sample
from detection.data.scenes import KINDS, draw_scene
from detection.draw import draw_boxes
from detection.models.dino import Dino, Features
from detection.training.choosing import ap50_as_one_class
from minigrad import Variable, no_grad, test_mode

lesson = Lesson(__doc__)
rng = np.random.default_rng(0)
side, known, new, steps = (64, 4, 2, 3) if lesson.quick else (256, 40, 40, 120)
scenes = [Sample(*draw_scene(rng, (side, side), cars=(3, 5))) for _ in range(known + new)]

# 1. The frozen part runs once for each picture.
frozen, start = Dino(KINDS, size=side, pretrained=not lesson.quick), time.perf_counter()
with no_grad(), test_mode():
    kept = [frozen.encode_images(frozen.as_batch([scene.image])) for scene in scenes]
encoding = (time.perf_counter() - start) / len(scenes)
deep, fine = (F.concat(maps, axis=0).data for maps in zip(*kept))
truths = [scene.boxes for scene in scenes]


def features_of(which, *maps):
    return Features(*[Variable(x[which], requires_grad=False) for x in maps])


# 2. The head learns on those features. To take a part away, show it zeros.
def train(deep, fine):
    model, recipe = Dino(KINDS, size=side, pretrained=False), Dino.recipes[0]
    optimizer, rng = recipe.optimizer(model), np.random.default_rng(0)
    for step in range(steps):
        batch = rng.choice(known, recipe.batch)
        outputs = model(features_of(batch, deep, fine))
        sum(model.losses(outputs, [truths[i] for i in batch]).values()).backward()
        optimizer.lr = recipe.lr * recipe.lr_factor(step, step / steps)
        optimizer.update()
        model.cleargrads()
    return model


def score(name, model, deep, fine):
    with no_grad(), test_mode():
        found[name] = model.select(model(features_of(slice(known, None), deep, fine)), 0.001)
    scores[name] = metrics.evaluate(found[name], truths[known:], list(KINDS))
    finding[name] = ap50_as_one_class(found[name], truths[known:])
    print(f"{name:22} AP50 {scores[name].ap50:.2f}, AP {scores[name].ap:.2f}; AP50 with no names {finding[name]:.2f}")


found, scores, finding = {}, {}, {}
for name, maps in {"fine features": (0 * deep, fine), "deep features": (deep, 0 * fine), "both": (deep, fine)}.items():
    start = time.perf_counter()
    model = train(*maps)
    learning = (time.perf_counter() - start) / (steps * Dino.recipes[0].batch)
    score(name, model, *maps)

# 3. The classifier of boxes is fitted at once, as in lesson 16. Until now its weights were 0.
model.classifier.fit((features.deep, truth) for features, truth in zip(kept[:known], truths))
score("both, and a classifier", model, deep, fine)
print(f"A picture's features take {1000 * encoding:.0f} ms, and learning from them {1000 * learning:.0f} ms")

for axes, (name, boxes) in zip(lesson.panels(2, 2, size=(3, 3.2)).ravel(), found.items()):
    best = boxes[0][: len(truths[known])].moved(2)
    picture = draw_boxes(scenes[known].image.resize((2 * side, 2 * side)), best, list(KINDS))
    show(axes, picture, f"{name}: AP50 {scores[name].ap50:.2f}")
lesson.save()
