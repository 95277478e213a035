"""Lesson 5: a small network and its optimisers. Tell three spiral arms apart."""

import numpy as np
from lesson import Lesson, spirals

import minigrad.functions as F
import minigrad.layers as L
from minigrad import DataLoader, Model, no_grad, optimizers, summary

lesson = Lesson(__doc__)
rng = np.random.default_rng(0)


class Net(Model):
    def __init__(self, rng):
        self.first, self.second, self.last = (L.Linear(width, rng=rng) for width in (32, 32, 3))

    def forward(self, x):
        """Points (N, 2) to logits (N, 3): a score for each arm."""
        return self.last(F.relu(self.second(F.relu(self.first(x)))))


def train(optimizer, epochs):
    """A trained Net, and its mean loss in each epoch. Each call starts from the same weights and batches."""
    model, history = Net(np.random.default_rng(1)), []
    loader = DataLoader(list(zip(points, arms)), batch_size=30, rng=np.random.default_rng(2))
    optimizer.setup(model)
    for _ in range(epochs):
        total = 0.0
        for x, t in loader:
            loss = F.softmax_cross_entropy(model(x), t)
            loss.backward()
            optimizer.update()
            model.cleargrads()
            total += float(loss)
        history.append(total / len(loader))
    return model, history


def classify(model, x):
    with no_grad():
        return model(x).data.argmax(axis=1)


points, arms = spirals(300, rng)
new_points, new_arms = spirals(1000, rng)  # never trained on
curves, regions = lesson.panels(2)
accuracy = {}
for optimizer in optimizers.SGD(0.05), optimizers.MomentumSGD(0.05), optimizers.AdaGrad(0.05), optimizers.Adam(0.01):
    name = type(optimizer).__name__
    model, history = train(optimizer, epochs=20 if lesson.quick else 60)
    accuracy[name] = (classify(model, new_points) == new_arms).mean()
    print(f"{name:12} loss {history[0]:.2f} to {history[-1]:.3f}; {accuracy[name]:.0%} of new points are right")
    curves.semilogy(range(1, len(history) + 1), history, label=f"{name} at {optimizer.lr}")
print(summary(model, points[:30]))

curves.set(xlabel="epoch", ylabel="training loss")
curves.legend(fontsize=8)
plane = np.float32(np.meshgrid(*[np.linspace(-1.1, 1.1, 200)] * 2))
answers = classify(model, plane.reshape(2, -1).T).reshape(200, 200)
regions.pcolormesh(*plane, answers, cmap="brg", alpha=0.15)
regions.scatter(*points.T, c=arms, cmap="brg", s=6)
regions.set(title=f"What {name}'s network answers", aspect="equal")
lesson.save()
