"""Lesson 3: checking a gradient. How small should the nudge be, and what does a wrong gradient look like?"""

import numpy as np
from lesson import Lesson

import minigrad.functions as F
from minigrad import GradientError, Variable, gradcheck

lesson = Lesson(__doc__)


# 1. Two ways to measure a slope, tried on eˣ, whose true slope is eˣ.
def one_sided(x, h):
    return (np.exp(x + h) - np.exp(x)) / h


def central(x, h):
    return (np.exp(x + h) - np.exp(x - h)) / (2 * h)


print(f"true {np.e:.4f}; with h = 0.1, one-sided {one_sided(1, 0.1):.4f} and central {central(1, 0.1):.4f}")

steps, errors = np.logspace(-12, -1, 45), {}
points = np.linspace(0.5, 1.5, 101)[:, None]  # a mean over many, since rounding is a matter of luck
for slope, dtype in (one_sided, "float64"), (central, "float64"), (central, "float32"):
    measured = slope(points.astype(dtype), steps.astype(dtype))
    errors[f"{slope.__name__}, {dtype}"] = abs(measured / np.exp(points) - 1).mean(axis=0)
for name, error in errors.items():
    print(f"{name}: the least error is {error.min():.0e}, at h = {steps[error.argmin()]:.0e}")


# 2. A thousand inputs would take a thousand nudges. One nudge along a random direction v tests them all.
def f(x):
    return (F.sigmoid(x) * x).sum()


rng, h = np.random.default_rng(0), 1e-6
x, v = Variable(rng.standard_normal(1000)), rng.standard_normal(1000)
f(x).backward()
predicted = x.grad.data @ v
measured = float(f(x.data + h * v) - f(x.data - h * v)) / (2 * h)
print(f"along v, the gradient predicts {predicted:.6f} and a nudge measures {measured:.6f}")


# 3. gradcheck does that for you. This f has the right value, but `.data` hides one of x's two paths from the graph.
def faulty(x):
    return (x * x.data).sum()


print("gradcheck of f:", gradcheck(f, x.data))
try:
    gradcheck(faulty, np.array([3.0]))
except GradientError as error:
    print("gradcheck of faulty:", error)

axes = lesson.panels(size=(6, 3.4))
for name, error in errors.items():
    axes.loglog(steps, error, label=name)
axes.set(xlabel="the nudge h", ylabel="relative error of the slope")
axes.legend()
lesson.save()
