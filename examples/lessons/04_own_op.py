"""Lesson 4: your own op. SiLU, y = x · sigmoid(x), is a smooth cousin of ReLU."""

import numpy as np
from lesson import Lesson

import minigrad.functions as F
from minigrad import Function, GradientError, Variable, gradcheck

lesson = Lesson(__doc__)


# 1. The op. With s = sigmoid(x), the product rule gives ∂y/∂x = s + x · s(1 - s).
class SiLU(Function):
    def forward(self, x):  # arrays in, an array out
        return x / (1 + np.exp(-x))

    def backward(self, gy):  # Variables in, a Variable out
        (x,) = self.inputs
        s = F.sigmoid(x)
        return gy * (s + x * s * (1 - s))


def silu(x):
    return SiLU()(x)  # an instance is one node of one graph, so each call makes its own


x = Variable(1.0)
y = silu(x)
y.backward()
print(f"silu(1) = {float(y):.4f}, with slope {float(x.grad):.4f}")

points = np.linspace(-6, 6, 121)
print("SiLU passes to order 2:", gradcheck(silu, points))


# 2. The same formula on bare arrays. The slope is right, but the graph does not see how it depends on x.
class ArraySiLU(SiLU):
    def backward(self, gy):
        x = self.inputs[0].data
        s = 1 / (1 + np.exp(-x))
        return gy * (s + x * s * (1 - s))


for order in 1, 2:
    try:
        gradcheck(lambda x: ArraySiLU()(x), points, order=order)
        print(f"ArraySiLU passes to order {order}")
    except GradientError:
        print(f"ArraySiLU fails at order {order}")

# 3. The gradient of the gradient. Each y depends on its own x alone, so one backward gives the slope at every point.
x = Variable(points)
y = silu(x)
y.backward(create_graph=True)
slope = x.grad
x.cleargrad()
slope.backward()
curvature = x.grad

axes = lesson.panels(size=(6, 3.4))
for name, curve in {"silu(x)": y, "first derivative": slope, "second derivative": curvature}.items():
    axes.plot(points, curve.data, label=name)
axes.set(xlabel="x", ylim=(-0.5, 2))
axes.grid(alpha=0.3)
axes.legend()
lesson.save()
