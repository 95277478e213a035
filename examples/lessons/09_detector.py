"""Lesson 9: the grid target, its loss, and NMS. Then train a detector with them."""

import numpy as np
from lesson import Lesson, show

from detection import metrics
from detection.boxes import Boxes, nms
from detection.data.scenes import draw_scene
from detection.draw import draw_boxes, draw_heatmap
from detection.models.grid import Grid, decode, encode
from minigrad import Variable, no_grad, test_mode

lesson = Lesson(__doc__)
model = Grid(["car"], backbone="resnet18", pretrained=not lesson.quick)
model.backbone.shorten()  # without its last block it trains sooner

# 1. The target. A box becomes five numbers in the cell that holds its centre, and `decode` turns them back.
truth = Boxes([[52, 97, 108, 111]])
target = encode(truth)
print(f"target {target.shape}; row 3, column 2 holds {target[:, 3, 2]}")
corners, scores = decode(target[None])
decoded = corners.data[scores.data[..., 0] == 1]
print("decoded:", decoded)

# 2. The loss of a network that knows nothing: all its logits are 0, so it says 0.5 to everything.
terms = model.losses(Variable(np.zeros((1, 5, 7, 7), np.float32)), [truth])
print("loss:", {name: round(float(term), 4) for name, term in terms.items()})

# 3. NMS. The second box overlaps a better one, and goes. The third overlaps only the second, and stays.
rivals = Boxes([[0, 0, 40, 40], [15, 0, 55, 40], [30, 0, 70, 40]], scores=[0.9, 0.8, 0.7])
print("NMS keeps", nms(rivals, threshold=0.3))


# 4. Training: lesson 5's loop. Every scene is newly drawn, so there is no need to augment.
def scenes(count, rng):
    """Pictures, and their boxes with all kinds of car as one class."""
    drawn = [draw_scene(rng, (224, 224), cars=(2, 5)) for _ in range(count)]
    return [picture for picture, _ in drawn], [boxes.replace(labels=0) for _, boxes in drawn]


recipe, rng, history = Grid.recipes[0], np.random.default_rng(0), []
optimizer = recipe.optimizer(model)  # Adam. It also freezes the backbone's first three stages
steps, peak = 6 if lesson.quick else 160, optimizer.lr
for step in range(steps):
    pictures, truths = scenes(recipe.batch, rng)
    loss = sum(model.losses(model(model.as_batch(pictures)), truths).values())
    loss.backward()
    optimizer.lr = peak * recipe.lr_factor(step, step / steps)
    optimizer.update()
    model.cleargrads()
    history.append(float(loss))
    if len(history) % 20 == 0:
        print(f"step {len(history):3}: loss {np.mean(history[-20:]):.2f}", flush=True)

# 5. Score it on scenes that it has not seen. `predict` resizes, runs the network, decodes and does NMS.
pictures, truths = scenes(2 if lesson.quick else 50, np.random.default_rng(1))
ap50 = metrics.evaluate([model.predict(picture, conf=0.001) for picture in pictures], truths, model.classes).ap50
print(f"AP50 {ap50:.2f} on {len(pictures)} new scenes")

# 6. The steps of `predict` again, one at a time. The picture shows the scene in which NMS drops the most.
with no_grad(), test_mode():
    outputs = model(model.as_batch(pictures[:8]))
    corners, scores = model.candidates(outputs)
cells = [Boxes(xyxy, scores=score[:, 0]) for xyxy, score in zip(corners.data, scores.data)]
before = [boxes[boxes.scores >= 0.1] for boxes in cells]
after = [boxes[nms(boxes, model.nms_iou)] for boxes in before]
i = np.argmax([len(many) - len(few) for many, few in zip(before, after)])

panels = lesson.panels(2, 2, size=(2.7, 2.9)).ravel()
show(panels[0], draw_heatmap(pictures[i], encode(truths[i])[0]), "objectness: the target")
show(panels[1], draw_heatmap(pictures[i], model.heatmap(outputs)[i]), "objectness: the network")
show(panels[2], draw_boxes(pictures[i], before[i], model.classes), f"{len(before[i])} boxes score 0.1 or more")
show(panels[3], draw_boxes(pictures[i], after[i], model.classes), f"{len(after[i])} are left after NMS")
lesson.save()
