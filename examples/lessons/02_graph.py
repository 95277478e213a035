"""Lesson 2: the graph and `backward`. Running a program records it, and `backward` reads the record from the end."""

import numpy as np
from lesson import Lesson

from minigrad import Variable, no_grad
from minigrad.graph import GraphvizError, plot_dot_graph

lesson = Lesson(__doc__)

# 1. `a` is used twice, so there are two paths from it to the loss.
w, x = Variable(3.0), Variable(2.0)
a = w * x
b = a**2
c = 4 * a
loss = b - c
print("loss was made by", type(loss.creator).__name__)
print("backward will visit", [type(function).__name__ for function in reversed(loss.history())])

# 2. The gradients of the paths add up. Only w and x would keep theirs, without retain_grad.
loss.backward(retain_grad=True)
for name, variable in {"loss": loss, "c": c, "b": b, "a": a, "x": x, "w": w}.items():
    variable.name = f"{name} = {float(variable):g}, grad {float(variable.grad):g}"
    print(variable.name)

# 3. Broadcasting uses a number many times, so its gradient is a sum too.
bias = Variable(np.zeros(3))
(np.ones((5, 3)) + bias).sum().backward()
print("a bias that is added to 5 rows gets", bias.grad.data)

# 4. Where no gradient is wanted, nothing is recorded.
with no_grad():
    print("under no_grad, the creator is", (w * x).creator)

try:
    plot_dot_graph(loss, verbose=False, to_file=lesson.picture)
    print(f"The picture is {lesson.picture}")
except GraphvizError as error:
    print(f"There is no picture, because {error}")
