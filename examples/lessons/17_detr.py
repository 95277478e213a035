"""Lesson 17: DETR. A hundred queries share out a picture's objects, so that no NMS is needed."""

import numpy as np
from lesson import Lesson, outline, show
from scipy.optimize import linear_sum_assignment

import minigrad.functions as F
from detection.boxes import iou
from detection.data.scenes import draw_scene
from detection.models import coco
from detection.models.detr import DETR, corners
from minigrad import no_grad, test_mode

lesson = Lesson(__doc__)

# 1. Matching. Rows are three queries, and columns two objects. Taking the cheapest pair first is not the cheapest.
costs = np.array([[1, 2], [2, 9], [7, 8]])
queries, objects = linear_sum_assignment(costs)
print(f"queries {queries} take objects {objects}, at a cost of {costs[queries, objects].sum()}")

# 2. The network, as its authors trained it on COCO.
model = DETR(coco.CLASSES, pretrained=not lesson.quick)
side, count = (96, 2) if lesson.quick else (448, 30)
rng = np.random.default_rng(1)
pictures = [draw_scene(rng, (side, side), cars=(3, 4))[0] for _ in range(count)]
with no_grad(), test_mode():
    outputs = [model(model.as_batch([picture])) for picture in pictures]
sureness = np.array([1 - F.softmax(each.logits, axis=-1).data[0, :, :, 0] for each in outputs])  # 1 - P(no object)
xyxy = np.array([corners(each.boxes).data[0] * side for each in outputs])  # (scenes, layers, queries, 4)

# 3. Every decoder layer gives an answer. How many of its sure boxes repeat another?
repeats = []
for layer in range(model.depth):
    sure = [boxes[scores > 0.7] for boxes, scores in zip(xyxy[:, layer], sureness[:, layer])]
    repeats.append(sum(np.triu(iou(boxes, boxes) > 0.7, 1).any(axis=0).sum() for boxes in sure))
    print(f"layer {layer + 1}: {sum(map(len, sure))} sure boxes in {count} scenes, of which {repeats[-1]} are repeats")

# 4. Where a query looks: the decoder again, with a stop in each layer to work out lesson 15's weights.
with no_grad(), test_mode():
    memory, x = model.encode_images(model.as_batch(pictures[:1])), 0 * model.queries[None]
    for layer in model.decoder:
        placed, attention = x + model.queries, layer.cross_attention
        asking = layer.norms[0](x + layer.self_attention(placed, placed, x)) + model.queries
        q, k = attention.split_heads(attention.query(asking)), attention.split_heads(attention.key(memory.keys))
        looks = F.softmax(q @ k.transpose(0, 1, 3, 2) / np.sqrt(q.shape[3]), axis=-1).data[0].mean(axis=0)
        x = layer(x, model.queries, memory)

panels = lesson.panels(4, 2, size=(2.1, 2.3))
show(panels[0, 0], pictures[0], "the three surest queries")
show(panels[1, 0], pictures[0], "all 100 boxes")
outline(panels[1, 0], xyxy[0, -1], "white", width=0.5)
centres = np.array([each.boxes.data[0, -1, :, :2] for each in outputs])  # (scenes, queries, 2)
surest = np.argsort(-sureness[0, -1])[:3]
for (above, below), query, colour in zip(panels.T[1:], surest, ("red", "cyan", "lime")):
    cells = looks[query].reshape(side // 32, -1)
    show(above, cells, f"where query {query} looks", cmap="magma", extent=(0, side, side, 0))
    for axes in above, panels[0, 0]:
        outline(axes, xyxy[0, -1, [query]], colour)
    # 5. Each query has its own part of the picture: here are its boxes' centres in all the scenes.
    below.scatter(*centres[:, query].T, s=12, color=colour, edgecolors="black", linewidths=0.4)
    below.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], aspect="equal")
    below.set_title(f"its centres in {count} scenes", fontsize=10)
own, overall = centres.std(axis=0).mean(), centres.std(axis=(0, 1)).mean()
print(f"one query's centres spread over {own:.2f} of the picture, and those of all queries over {overall:.2f}")
lesson.save()
