"""A linear classifier of boxes, on the mean features in each of their 3×3 bins. It is fitted at once, with no steps."""

from collections.abc import Iterable

import numpy as np

import minigrad.functions as F
from detection.boxes import Boxes
from detection.models.cells import CellCentres
from minigrad import Layer, Parameter, Variable, as_variable, backend

BINS = 3  # across, and down
INNER = 0.85  # of a box's sides are pooled, since its rim is mostly background
MOST_OBJECTS = 3000  # to fit to; the time grows with their square
SHRINKAGE = 1.0  # added to each feature's variance within a class, as a multiple of the mean of those
SPREAD = 20.0  # the most that the squared distance from a class to the middle of all counts for, on average


class BoxClassifier(Layer):
    def __init__(self, channels: int, classes: int, stride: int) -> None:
        self.stride = stride
        self.W = Parameter(np.zeros((BINS * BINS * classes, channels, 1, 1), np.float32), "W")
        self.b = Parameter(np.zeros(classes, np.float32), "b")

    def forward(self, maps: Variable, boxes: Variable) -> Variable:
        """Maps (N, channels, rows, columns) and corners (N, A, 4) to logits (N, A, classes).

        Pooling and the classifier are both linear, so either may come first. With a box for each cell, it is far
        cheaper to let the cells vote for each bin and class, and to pool the votes.
        """
        votes, (down, across) = F.split(F.conv2d(maps, self.W), BINS * BINS, axis=1), self.bin_weights(maps, boxes)
        rows = [F.concat(votes[BINS * row : BINS * (row + 1)], axis=3) for row in range(BINS)]
        all_across = F.concat(across, axis=2)  # (N, 1, BINS · columns, A)
        logits = sum(F.sum((row @ all_across) * weights, axis=2) for row, weights in zip(rows, down))
        return F.transpose(logits, (0, 2, 1)) + self.b

    def loss(self, maps: Variable, truths: list[Boxes]) -> Variable:
        """The mean cross-entropy of the true boxes, for when the features change and one fit will not do."""
        most = max(1, *map(len, truths))
        corners, wanted = (np.zeros((len(truths), most, width), maps.dtype) for width in (4, len(self.b)))
        for picture, truth in enumerate(truths):
            corners[picture, : len(truth)], wanted[picture, range(len(truth)), truth.labels] = truth.xyxy, 1
        log_chances = F.log_softmax(self(maps, as_variable(backend.beside(corners, maps.data))), axis=-1)
        return -(log_chances * backend.beside(wanted / max(1, wanted.sum()), maps.data)).sum()

    def bin_weights(self, maps: Variable, boxes: Variable) -> tuple[list[Variable], list[Variable]]:
        """For each row of bins, the share (N, 1, rows, A) that each row of cells has in it. Likewise for columns."""
        corners = boxes.transpose(0, 2, 1)[:, :, None]  # (N, 4, 1, A)
        ys = CellCentres(self.stride)(maps[:, :1, :, :1].data)[:, 1:]
        xs = CellCentres(self.stride)(maps[:, :1, :1].data)[:, :1]
        return self.shares(ys, corners[:, 1:2], corners[:, 3:]), self.shares(xs, corners[:, :1], corners[:, 2:3])

    def shares(self, cells: Variable, low: Variable, high: Variable) -> list[Variable]:
        step, half = F.maximum(high - low, 4.0) * (INNER / BINS), self.stride / 2
        edges = [(low + high) / 2 + step * (number - BINS / 2) for number in range(BINS + 1)]
        edges = [F.clip(edge - cells, -half, half) for edge in edges]  # where each lies within each cell
        overlaps = [end - start for start, end in zip(edges, edges[1:])]
        return [overlap / (F.sum(overlap, axis=2, keepdims=True) + 1e-3) for overlap in overlaps]

    def pooled(self, maps: Variable, boxes: Boxes) -> np.ndarray:
        """One picture's maps to the features (boxes, BINS · BINS · channels) that `forward` weighs."""
        corners = Variable(backend.beside(boxes.xyxy[None].astype(np.float32), maps.data))
        down, across = (
            F.concat(shares, axis=1).data[0].transpose(2, 0, 1) for shares in self.bin_weights(maps, corners)
        )
        weights = down[:, :, None, :, None] * across[:, None, :, None, :]  # (boxes, BINS, BINS, rows, columns)
        cells = maps.data[0].transpose(1, 2, 0).reshape(-1, maps.shape[1])
        return backend.to_cpu(weights.reshape(-1, len(cells)) @ cells).reshape(len(boxes), -1)

    def fit(self, pictures: Iterable[tuple[Variable, Boxes]]) -> None:
        """To the maps and the true boxes of some pictures. Each class gives its first objects, up to an equal share."""
        classes, features, labels = len(self.b), list[np.ndarray](), list[int]()
        room = np.full(classes, max(2, MOST_OBJECTS // classes) if classes > 1 else 0)
        for maps, boxes in pictures:
            if boxes := boxes[room[boxes.labels] > 0]:
                features.append(self.pooled(maps, boxes))
                labels += boxes.labels.tolist()
                room -= np.bincount(boxes.labels, minlength=classes)
            if room.max() <= 0:
                break
        if labels:
            W, b = discriminant(np.concatenate(features), np.array(labels), classes)
            self.W.assign(W.reshape(classes, BINS * BINS, -1).transpose(1, 0, 2).reshape(self.W.shape))
            self.b.assign(b)


def discriminant(x: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Linear discriminant analysis of x (n, d), as weights (classes, d) and biases (classes,).

    Each class is taken for a Gaussian about its mean m, and all share the covariance S = RᵀR / n + λI, where R holds
    each row less its class's mean. A logit is then x·w - m·w / 2, with w = S⁻¹m. As there are more features than rows,
    Woodbury's identity gives that from a smaller system: λw = m - Rᵀ(RRᵀ + nλI)⁻¹Rm.
    """
    middle, scale = x.mean(axis=0), x.std(axis=0) + 1e-3
    x, members = (x - middle) / scale, (labels == np.arange(classes)[:, None]).astype(np.float32)
    means = members @ x / np.maximum(members.sum(axis=1, keepdims=True), 1)
    R = x - means[labels]
    shrinkage = SHRINKAGE * max(float(R.var()), 0.1)
    gram = R @ R.T + len(R) * shrinkage * np.eye(len(R), dtype=np.float32)
    W = (means - np.linalg.solve(gram, R @ means.T).T @ R) / shrinkage
    # Features are not as independent as this model takes them for, so it would be far too sure of itself.
    W *= SPREAD / max(SPREAD, float((means * W).sum(axis=1)[members.any(axis=1)].mean()))
    b = -(means * W).sum(axis=1) / 2 - W @ (middle / scale)
    return W / scale, np.where(members.any(axis=1), b, np.float32(-SPREAD))
