"""Single ops, forward and backward, and optimiser updates. Each case gives a run for minigrad and one for PyTorch."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as T
import torch_peer as peer

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Variable, as_variable, optimizers
from minigrad.kernels.windows import from_hwnc, to_hwnc
from minigrad.models import Sequential
from minigrad.parameter import Filters

RNG = np.random.default_rng(0)


def noise(*shape):
    """Four axes are a feature map, which lies in memory as a convolution's output does."""
    array = RNG.standard_normal(shape, np.float32)
    return Variable(from_hwnc(to_hwnc(array)) if len(shape) == 4 else array)


def filters(*shape):
    W = Filters(None)
    W.assign(RNG.standard_normal(shape, np.float32) / 32)
    return W


def table(n, s):
    """Name: (our op, PyTorch's, a maker of inputs), for batches of n with a map of s×s cells at stride 8."""

    def conv(channels, side, out, size, *options):
        def inputs():
            x = noise(n, channels, side, side)
            x = as_variable(x.data) if channels == 3 else x  # a picture needs no gradient
            return x, filters(out, channels, size, size), noise(out)

        return lambda *xs: F.conv2d(*xs, *options), lambda *xs: T.conv2d(*xs, *options), inputs

    def of(*shapes):
        return lambda: [noise(*shape) for shape in shapes]

    def with_target(shape, chances=False):
        def inputs():
            x = Variable(RNG.uniform(0.01, 0.99, shape).astype(np.float32)) if chances else noise(*shape)
            return x, as_variable(RNG.random(shape, np.float32))

        return inputs

    def summed(loss):
        return lambda x, t: loss(x, t, reduction="sum") / len(x)

    def statistics():
        return *of(wide, (64,), (64,))(), as_variable(np.zeros(64, np.float32)), as_variable(np.ones(64, np.float32))

    stem, wide, middle = (n, 64, 4 * s, 4 * s), (n, 64, 2 * s, 2 * s), (n, 128, s, s)
    scores, rows = (n, s * s, 20), (n * s * s, 20)
    places = RNG.integers(n, size=300), RNG.integers(s * s, size=300)
    return {
        "conv 3×3, 64 → 64, 80 px": conv(64, 2 * s, 64, 3, 1, 1),
        "conv 3×3, 256 → 256, 20 px": conv(256, s // 2, 256, 3, 1, 1),
        "conv 3×3, 512 → 512, 10 px": conv(512, s // 4, 512, 3, 1, 1),
        "conv 3×3, 3 → 64, 160 px": conv(3, 4 * s, 64, 3, 1, 1),
        "conv 3×3 stride 2, 128 → 256, 40 px": conv(128, s, 256, 3, 2, 1),
        "conv 3×3 dilation 2, 128 → 128, 40 px": conv(128, s, 128, 3, 1, 2, 2),
        "conv 1×1, 128 → 64, 40 px": conv(128, s, 64, 1),
        "conv 1×1 stride 2, 128 → 256, 40 px": conv(128, s, 256, 1, 2),
        "conv 7×7 stride 2, 3 → 64, 320 px": conv(3, 8 * s, 64, 7, 2, 3),
        "max pooling 2×2": (lambda x: F.pooling(x, 2, 2), lambda x: T.max_pool2d(x, 2), of(wide)),
        "max pooling 3×3 stride 2": (lambda x: F.pooling(x, 3, 2, 1), lambda x: T.max_pool2d(x, 3, 2, 1), of(stem)),
        "average pooling 2×2": (lambda x: F.average_pooling(x, 2, 2), lambda x: T.avg_pool2d(x, 2), of(wide)),
        "upsample": (F.upsample, partial(T.interpolate, scale_factor=2), of((n, 64, s // 2, s // 2))),
        "concat": (lambda *xs: F.concat(xs), lambda *xs: torch.cat(xs, 1), of(middle, middle)),
        "batch norm": (
            lambda x, gamma, beta, mean, var: F.batch_norm(x, gamma, beta, mean.data, var.data),
            lambda x, gamma, beta, mean, var: T.batch_norm(x, mean, var, gamma, beta, True, eps=2e-5),
            statistics,
        ),
        "relu": (F.relu, torch.relu, of(wide)),
        "sigmoid": (F.sigmoid, torch.sigmoid, of(scores)),
        "exp": (F.exp, torch.exp, of(scores)),
        "softmax": (F.softmax, partial(torch.softmax, dim=1), of(rows)),
        "add": (F.add, torch.add, of(wide, wide)),
        "mul, broadcast by channel": (F.mul, torch.mul, of(middle, (128, 1, 1))),
        "sum of all": (F.sum, torch.sum, of(middle)),
        "mean over pixels": (lambda x: x.mean((2, 3)),) * 2 + (of(middle),),
        "max over classes": (lambda x: x.max(2), lambda x: x.max(2).values, of(scores)),
        "index by slice": (lambda x: x[..., 4:],) * 2 + (of(scores),),
        "index by arrays": (lambda x: x[places],) * 2 + (of(scores),),
        "transpose and reshape": (
            lambda x: x.transpose(0, 2, 3, 1).reshape(n, -1, 24),
            lambda x: x.permute(0, 2, 3, 1).reshape(n, -1, 24),
            of((n, 24, s, s)),
        ),
        "matmul": (F.matmul, torch.matmul, of((s * s, 256), (256, 256))),
        "linear": (F.linear, lambda x, W, b: torch.addmm(b, x, W), of((8 * n, 512), (512, 1000), (1000,))),
        "mean squared error": (F.mean_squared_error, peer.squared_error, with_target(scores)),
        "smooth L1 loss": (F.smooth_l1_loss, summed(T.smooth_l1_loss), with_target(scores)),
        "binary cross-entropy": (F.binary_cross_entropy, summed(T.binary_cross_entropy), with_target(scores, True)),
        "sigmoid cross-entropy": (F.sigmoid_cross_entropy, peer.cross_entropy, with_target(scores)),
        "sigmoid focal loss": (F.sigmoid_focal_loss, peer.focal_loss, with_target(scores)),
        "softmax cross-entropy": (
            F.softmax_cross_entropy,
            T.cross_entropy,
            lambda: (noise(*rows), as_variable(RNG.integers(20, size=rows[0]))),
        ),
    }


def op_runs(our_op, their_op, make_inputs):
    """Each run returns the output and the gradients."""
    xs = make_inputs()
    ts = [peer.tensor(x.data).requires_grad_(x.requires_grad) for x in xs]
    gy = as_variable(noise(*our_op(*xs).shape).data)
    gt = peer.tensor(gy.data)

    def ours():
        for x in xs:
            x.grad = None
        y = our_op(*xs)
        y.grad = gy
        y.backward()
        return [y.data, *(x.grad.data for x in xs if x.requires_grad)]

    def theirs():
        for t in ts:
            t.grad = None
        y = their_op(*ts)
        y.backward(gt)
        return [y.detach(), *(t.grad for t in ts if t.requires_grad)]

    return ours, theirs


def optimizer_runs(name, widths):
    """An update of 3×3 convolutions. Each run returns the biases, which start at zero and so show the steps alone."""
    model = Sequential(*[L.Conv2d(width, 3, in_channels=width, rng=RNG) for width in widths])
    optimizer, tensors = getattr(optimizers, name)().setup(model), peer.copy_params(model)
    for param in model.params():
        param.grad = as_variable((filters if param.ndim == 4 else noise)(*param.shape).data)
        tensors[id(param)].grad = peer.tensor(param.grad.data)
    twin, bias = peer.copy_optimizer(optimizer, tensors), model.layers[-1].b
    return lambda: optimizer.update() or bias.data, lambda: twin.step() or tensors[id(bias)].detach()


def cases(quick):
    """Name: a function that makes the two runs."""
    ops = table(2, 8) if quick else table(8, 40)
    widths = (16, 32) if quick else (64, 128, 256, 512) * 3  # 9 million weights, much as in ResNet18
    updates = {f"optimiser: {name}": partial(optimizer_runs, name, widths) for name in peer.OPTIMIZERS}
    return {f"op: {name}": partial(op_runs, *case) for name, case in ops.items()} | updates
