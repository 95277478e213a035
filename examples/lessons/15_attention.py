"""Lesson 15: attention from scratch, with its gradient worked by hand."""

import numpy as np
from lesson import Lesson, outline, show

import minigrad.functions as F
from detection.data.scenes import draw_scene
from minigrad import Function, Variable, gradcheck

lesson = Lesson(__doc__)


# 1. Queries q (L, D), keys k (S, D) and values v (S, E). Each query takes a weighted mean of the values.
def weights(q, k):
    scores = q @ k.T / np.sqrt(q.shape[1])
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))  # the shift changes nothing, and avoids overflow
    return powers / powers.sum(axis=1, keepdims=True)


class Attention(Function):
    def forward(self, q, k, v):
        return weights(q, k) @ v

    def backward(self, gy):
        (q, k, v), gy = (x.data for x in self.inputs), gy.data
        p = weights(q, k)
        gp = gy @ v.T
        g_scores = p * (gp - (p * gp).sum(axis=1, keepdims=True)) / np.sqrt(q.shape[1])
        return g_scores @ k, g_scores.T @ q, p.T @ gy


# 2. Small enough for paper: one query, and two keys.
q, k, v = np.array([[np.log(3)]]), np.array([[1.0], [0.0]]), np.array([[8.0], [4.0]])
query = Variable(q)
y = Attention()(query, k, v)
y.backward()
print(f"weights {weights(q, k).round(2).tolist()}, y = {float(y):.2f}, and its slope in q is {float(query.grad):.2f}")

# 3. Checked against numerical slopes, and against the library's.
rng = np.random.default_rng(0)
arrays = rng.standard_normal((5, 4)), rng.standard_normal((7, 4)), rng.standard_normal((7, 3))
print("the gradient is right:", gradcheck(lambda *xs: Attention()(*xs), *arrays, order=1))
print("F.attention agrees:", np.allclose(F.attention(*arrays).data, Attention()(*arrays).data))

# 4. Why √D: a dot product of D random terms grows as √D, and softmax of large scores is all on one key.
q, k = rng.standard_normal((2, 200, 64))
largest = {"with": weights(q, k).max(axis=1).mean(), "without": weights(8 * q, k).max(axis=1).mean()}
print("the largest of 200 weights is {with:.2f} with √D, and {without:.2f} without".format(**largest))

# 5. On a picture, with nothing learned: a token is a patch's colour, and it is its own query and key.
scene, truth = draw_scene(np.random.default_rng(3), (224, 224), cars=(3, 3))
colours = np.asarray(scene.reduce(8), float).reshape(-1, 3)  # (28 · 28, 3)
tokens = colours - colours.mean(axis=0)
tokens *= 8 / np.linalg.norm(tokens, axis=1, keepdims=True)
panels = lesson.panels(3, size=(2.5, 2.7))
show(panels[0], scene, "two patches ask")
for axes, (x0, y0, x1, y1), colour in zip(panels[1:], truth.xyxy, ("cyan", "lime")):
    column, row = int((x0 + x1) / 16), int((y0 + y1) / 16)
    looks = weights(tokens[[28 * row + column]], tokens).reshape(28, 28)
    show(axes, looks, "where this one looks", cmap="magma", extent=(0, 224, 224, 0))
    for each in axes, panels[0]:
        outline(each, [8 * np.array([column, row, column + 1, row + 1])], colour)
lesson.save()
