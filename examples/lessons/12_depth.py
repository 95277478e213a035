"""Lesson 12: batch norm and residual connections. Why a deep network trains, seen in its gradients."""

import numpy as np
from lesson import Lesson, spirals

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Model, optimizers

lesson = Lesson(__doc__)
DEPTH, WIDTH = 40, 32

# 1. Batch norm, for one feature in a batch of four.
column = np.float32([[1], [3], [5], [7]])
print("batch norm:", L.BatchNorm()(column).data.ravel().round(2))


# 2. One network, in three forms.
class Deep(Model):
    def __init__(self, has_norm, has_skips):
        rng, self.has_norm, self.has_skips = np.random.default_rng(0), has_norm, has_skips
        self.first, self.last = L.Linear(WIDTH, rng=rng), L.Linear(3, rng=rng)
        self.layers = [L.Linear(WIDTH, rng=rng) for _ in range(DEPTH)]
        self.norms = [L.BatchNorm() for _ in range(DEPTH * has_norm)]

    def forward(self, points):
        """Logits, and each layer's input, whose gradient we want to see."""
        x, inputs = self.first(points), []
        for number, layer in enumerate(self.layers):
            inputs.append(x)
            y = layer(F.relu(self.norms[number](x) if self.has_norm else x))
            x = x + y if self.has_skips else y
        return self.last(x), inputs


points, arms = spirals(300, np.random.default_rng(0))
forms = {"plain": Deep(False, False), "batch norm": Deep(True, False), "batch norm and skips": Deep(True, True)}
sizes, curves = lesson.panels(2)
growth, accuracy = {}, {}
for name, model in forms.items():
    # 3. Before any training: how large is the gradient that reaches each layer?
    logits, inputs = model(points)
    F.softmax_cross_entropy(logits, arms).backward(retain_grad=True)
    norms = [np.linalg.norm(x.grad.data) for x in inputs]
    growth[name] = norms[0] / norms[-1]
    sizes.semilogy(range(1, DEPTH + 1), np.divide(norms, norms[-1]), label=name)

    # 4. Train it, with every point in each step.
    optimizer, history = optimizers.MomentumSGD(0.003).setup(model), []
    for _ in range(40 if lesson.quick else 150):
        model.cleargrads()
        logits, _ = model(points)
        loss = F.softmax_cross_entropy(logits, arms)
        loss.backward()
        optimizer.update()
        history.append(float(loss))
    accuracy[name] = float(F.accuracy(logits, arms))
    print(f"{name:21} first gradient / last {growth[name]:8.1e}; {accuracy[name]:.0%} of the points are right")
    curves.semilogy(history)

sizes.set(xlabel="layer", ylabel="gradient, over the last layer's")
sizes.legend(fontsize=8)
curves.set(xlabel="step", ylabel="training loss")
lesson.save()
