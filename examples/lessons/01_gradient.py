"""Lesson 1: a gradient by hand. Find the w for which 2w is 6, by walking downhill."""

import numpy as np
from lesson import Lesson

from minigrad import Variable

lesson = Lesson(__doc__)
x, target = 2.0, 6.0


def loss_at(w):
    """It works on a number, on an array and on a Variable."""
    return (w * x - target) ** 2


# 1. By hand. Go forward one operation at a time, then back, multiplying by each operation's own slope.
w = 1.0
y = w * x
error = y - target
loss = error**2

g_error = 2 * error  # the slope of error² is 2 · error
g_y = g_error * 1  # y - target moves just as y does
by_hand = g_y * x  # w · x moves x times as far as w does
print(f"forward:  y = {y}, error = {error}, loss = {loss}")
print(f"backward: g_error = {g_error}, g_y = {g_y}, g_w = {by_hand}")

# 2. By nudging w, and seeing how far the loss moves.
by_nudge = (loss_at(w + 0.001) - loss_at(w)) / 0.001
print(f"a nudge of 0.001 gives {by_nudge:.3f}")

# 3. By minigrad, which does what we did in 1.
weight = Variable(1.0)
loss_at(weight).backward()
by_backward = float(weight.grad)
print(f"backward() gives {by_backward}")

# 4. Learning: step against the gradient, again and again.
rate, path = 0.05, []
for step in range(12):
    weight.cleargrad()  # backward adds to the gradient that is there
    loss = loss_at(weight)
    loss.backward()
    path.append(float(weight))
    print(f"step {step:2}: w = {float(weight):.3f}, loss = {float(loss):6.3f}, gradient = {float(weight.grad):7.3f}")
    weight.data -= rate * weight.grad.data

axes = lesson.panels(size=(6, 3.4))
ws, near = np.linspace(0.5, 5.5, 100), np.array([0.5, 1.9])
axes.plot(ws, loss_at(ws), color="grey", label="loss")
axes.plot(near, loss_at(w) + by_hand * (near - w), "--", label=f"slope {by_hand:g} at w = {w:g}")
axes.plot(path, loss_at(np.array(path)), "o:", label=f"steps at rate {rate}")
axes.set(xlabel="w", ylabel="(2w - 6)²")
axes.legend()
lesson.save()
