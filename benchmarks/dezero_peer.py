"""The training steps of `grid` and of the dense networks in DeZero 0.0.13, the framework that minigrad follows."""

import numpy as np


def import_dezero():
    """DeZero as it ran on NumPy 1, which had `np.int`, and where a Python number left float32 as float32."""
    np.int = int
    try:
        import dezero
    finally:
        del np.int
    dezero.core.as_array = lambda x, xp=np: xp.array(x, np.float32) if np.isscalar(x) else x
    return dezero


def step(work):
    """The twin of a `workloads.Work`."""
    dezero = import_dezero()
    D, model, weights, x = dezero.functions, work.model, dezero.Layer(), np.ascontiguousarray(work.x)
    copies = {param: dezero.Parameter(np.array(param.data, np.float32, order="C")) for param in model.params()}
    for number, copy in enumerate(copies.values()):
        setattr(weights, f"param{number}", copy)
    optimizer = getattr(dezero.optimizers, type(work.optimizer).__name__)(work.optimizer.lr).setup(weights)

    def apply(layer, x):
        W, b = copies[layer.W], copies[layer.b]
        return D.linear(x, W, b) if W.ndim == 2 else D.conv2d(x, W, b, pad=1)

    def rectified(layers, x):
        for layer in layers:
            x = D.relu(apply(layer, x))
        return x

    def dense_loss(x, labels):
        return D.softmax_cross_entropy(apply(model.layers[-1], rectified(model.layers[:-1], x)), labels)

    def grid_loss(x, target, objectness_weight):
        for stage in range(1, 6):
            x = D.pooling(rectified(model.backbone.convolutions(stage), x), 2, 2)
        y = apply(model.head, rectified([model.hidden], x))
        box = D.mean_squared_error(D.sigmoid(y[:, 1:]) * target[:, :1], target[:, 1:])
        return D.sigmoid_cross_entropy(y[:, 0], target[:, 0]) * objectness_weight + box

    def run():
        loss = (grid_loss if x.ndim == 4 else dense_loss)(x, *work.targets)
        loss.backward()
        optimizer.update()
        weights.cleargrads()
        return loss.data

    return run
