"""Lesson 11: the GPU switch. An op runs where its arrays are. This runs with a GPU or without one."""

import timeit
from functools import partial

import numpy as np
from lesson import Lesson

import minigrad.functions as F
import minigrad.layers as L
from minigrad import DeviceError, backend, optimizers
from minigrad.kernels.selector import conv_kernel
from minigrad.models import Sequential

lesson = Lesson(__doc__)

# 1. Is there a GPU? If not, the error says what is missing.
try:
    backend.require_gpu()
    devices = ["cpu", "gpu"]
except DeviceError as error:
    print(f"Only the CPU will run, because {error}")
    devices = ["cpu"]


def set_up(device, side):
    """A small network, its optimiser, and four images. The `if` is the whole switch."""
    rng = np.random.default_rng(0)
    model = Sequential(L.Conv2d(32, 3, pad=1, rng=rng), F.relu, L.Conv2d(32, 3, pad=1, rng=rng))
    x = rng.standard_normal((4, 32, side, side), np.float32)
    if device == "gpu":
        model.to_gpu()
        x = backend.to_gpu(x)
    return model, optimizers.Adam(0.01).setup(model), x


def step(model, optimizer, x):
    """Learn to copy the input. Nothing here knows which device it is on."""
    loss = ((model(x) - x) ** 2).mean()
    loss.backward()
    optimizer.update()
    model.cleargrads()
    return loss


# 2. The same seed gives the same losses on both devices, but for rounding, through different kernels.
losses = {}
for device in devices:
    model, optimizer, x = set_up(device, side=8)
    losses[device] = [float(step(model, optimizer, x)) for _ in range(5)]
    kernel = conv_kernel(x, 32, model.layers[0].window)
    print(f"{device}: arrays from {backend.array_module(x).__name__}, convolution by {kernel.__name__}")
    print(f"{device}: losses {np.round(losses[device], 3)}")


# 3. A step costs a fixed time in Python, and a time for arithmetic that grows with the images.
def finished_step(*parts):
    step(*parts)
    backend.to_cpu(next(parts[0].params()).data)  # a GPU works behind Python's back: reading a weight waits for it


axes, sides = lesson.panels(size=(6, 3.4)), [2, 4] if lesson.quick else [2, 4, 8, 16, 32, 64, 128, 256]
for device in devices:
    work = [partial(finished_step, *set_up(device, side)) for side in sides]
    milliseconds = [1000 * min(timeit.repeat(one, number=1, repeat=5)) for one in work]
    print(f"{device}: a step takes", ", ".join(f"{ms:.1f} ms at {side} px" for side, ms in zip(sides, milliseconds)))
    axes.loglog(sides, milliseconds, "o-", label=device.upper())
axes.set(xlabel="the images' side in pixels", ylabel="milliseconds a step")
axes.set_xticks(sides, sides)
axes.set_xticks([], minor=True)
axes.legend()
lesson.save()
