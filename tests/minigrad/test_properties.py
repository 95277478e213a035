"""Every op against PyTorch, and every fast kernel against the plain one, on drawn shapes, views and dtypes."""

import itertools
import zlib

import numpy as np
import pytest

import minigrad.functions as F
from minigrad import Variable, backend, test_mode
from minigrad.kernels import cpu, cuda, im2col, plain, tokens
from minigrad.kernels.cpu import channels, columns, pool, sums, winograd
from minigrad.kernels.windows import Window
from tests.helpers import relative_error


class Draw:
    """Lengths are often 1 and sometimes 0. Arrays lie in memory in any way that a view can."""

    def __init__(self, *seed):
        self.rng = np.random.default_rng(zlib.crc32(repr(seed).encode()))
        self.dtype = self.one_of(np.float64, np.float64, np.float32, np.float32, np.int64, np.uint8)
        self.may_be_empty = self.one_of(True, False, False)

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def length(self, least=0):
        return self.one_of(*[n for n in (0, 1, 1, 1, 2, 3, 5, 9) if n >= max(least, not self.may_be_empty)])

    def shape(self, ndim=None, least=0):
        return tuple(self.length(least) for _ in range(self.rng.integers(5) if ndim is None else ndim))

    def pair(self, low, high):
        return tuple(self.rng.integers(low, high + 1, 2).tolist())

    def axes(self, ndim):
        return tuple(self.rng.permutation(ndim)[: self.rng.integers(1, ndim + 1)].tolist())

    def broadcasting_to(self, shape):
        return tuple(self.one_of(n, n, 1) for n in shape[self.rng.integers(len(shape) + 1) :])

    def array(self, shape, low=-3, high=3):
        rng = self.rng
        stored = tuple(self.one_of(*[n] * 7, min(n, 1)) for n in shape)  # the rest is broadcast
        steps, order = [self.one_of(1, 1, 1, 1, 1, 1, -1, 2) for _ in shape], rng.permutation(len(shape))
        if len(shape) == 4:  # also in the orders in which kernels take images and filters without a copy
            order = np.array(self.one_of(order, (0, 1, 2, 3), (2, 3, 0, 1), (2, 3, 1, 0)))
        room = [stored[axis] * abs(steps[axis]) for axis in order]
        if np.dtype(self.dtype).kind == "f":
            values = rng.uniform(low, high, room)
        else:
            values = rng.integers(max(np.ceil(low), np.iinfo(self.dtype).min), int(high) + 1, room)
        view = np.asarray(values, self.dtype).transpose(np.argsort(order))[*[slice(None, None, s) for s in steps], ...]
        # As in a sum's gradient, this gives each axis of length 1 a stride of 0.
        return np.broadcast_to(view, shape) if stored != shape or self.one_of(True, False) else view

    def window(self, dilation=1):
        size = self.pair(1, 3)
        pad = tuple(int(self.rng.integers(n // 2 + 1)) for n in size)
        return Window(size, self.one_of(size, self.pair(1, 3)), pad, self.pair(1, dilation))

    def images(self, window, channels=None):
        """The shape of images in which the window fits."""
        least = [max(1, d * (k - 1) + 1 - 2 * p) for k, _, p, d in zip(*window)]
        return self.length(), channels or self.length(1), *[n - 1 + self.length(1) for n in least]

    def convolution(self):
        """A window, and the shapes of the input, the filters and the output. Half of them suit Winograd."""
        window = self.one_of(Window((3, 3), pad=self.pair(0, 2)), self.window(dilation=2))
        images, filters = self.images(window, self.one_of(1, 3, 8, 8, 9)), self.length(1)
        outputs = images[0], filters, *window.positions(images[2:])
        return window, images, (filters, images[1], *window.size), outputs


# Each case takes a Draw and PyTorch, and gives our function, PyTorch's, and their inputs.
ELEMENTWISE = {  # PyTorch's name; the range of the inputs; further arguments
    **{name: (name, (-3, 3)) for name in ("exp", "sin", "cos", "abs", "relu", "sigmoid", "tanh", "softplus")},
    **{name: (name, (-3, 3)) for name in ("gelu", "silu")},
    "log": ("log", (0.5, 3)),
    "sqrt": ("sqrt", (0.5, 3)),
    "pow": ("pow", (0.5, 3), -1.5),
    "clip": ("clip", (-3, 3), -0.5, 1.5),
    "leaky_relu": ("leaky_relu", (-3, 3), 0.1),
    "neg": ("neg", (-3, 0)),  # in bytes only 0 has a negative
}
CASES = {}


def case(*names):
    def enter(make):
        CASES.update(dict.fromkeys(names, make))

    return enter


@case(*ELEMENTWISE)
def _(name, draw, torch):
    twin, limits, *options = ELEMENTWISE[name]
    ours, theirs = getattr(F, name), getattr(torch.nn.functional, twin, None) or getattr(torch, twin)
    return lambda x: ours(x, *options), lambda x: theirs(x, *options), [draw.array(draw.shape(), *limits)]


@case("add", "sub", "mul", "div", "maximum", "minimum")
def _(name, draw, torch):
    shape, ties = draw.shape(), {"maximum": torch.ge, "minimum": torch.le}  # ours go to the first
    theirs = (lambda a, b: torch.where(ties[name](a, b), a, b)) if name in ties else getattr(torch, name)
    limits = [(4, 9), (1, 3)] if name == "sub" else [(1, 9)] * 2  # as in NumPy, bytes wrap around below 0
    return getattr(F, name), theirs, [draw.array(draw.broadcasting_to(shape), *pair) for pair in limits]


@case("sum", "mean", "average", "max", "min")
def _(name, draw, torch):
    shape = draw.shape(draw.one_of(1, 2, 3, 4), least=name != "sum")
    options = draw.axes(len(shape)), draw.one_of(True, False)
    theirs = getattr(torch, {"average": "mean", "max": "amax", "min": "amin"}.get(name, name))
    return lambda x: getattr(F, name)(x, *options), lambda x: theirs(x, *options), [draw.array(shape)]


@case("softmax", "log_softmax")
def _(name, draw, torch):
    shape, axis = draw.shape(3), draw.one_of(0, 1, -1)
    return lambda x: getattr(F, name)(x, axis), lambda x: getattr(torch, name)(x, axis), [draw.array(shape)]


@case("reshape", "flatten", "expand_dims", "transpose", "broadcast_to", "sum_to", "concat", "cast", "dropout")
def _(name, draw, torch):
    shape = draw.shape(3)
    small, order = draw.broadcasting_to(shape), draw.rng.permutation(3).tolist()
    ours, theirs = {
        "reshape": (lambda x: F.reshape(x, shape[::-1]), lambda x: x.reshape(shape[::-1])),
        "flatten": (F.flatten, lambda x: x.flatten(1)),
        "expand_dims": (lambda x: F.expand_dims(x, order[0]), lambda x: x.unsqueeze(order[0])),
        "transpose": (lambda x: F.transpose(x, order), lambda x: x.permute(order)),
        "broadcast_to": (lambda x: F.broadcast_to(x, shape), lambda x: x.broadcast_to(shape)),
        "sum_to": (lambda x: F.sum_to(x, small), lambda x: x.sum_to_size(small)),
        "concat": (lambda x: F.concat([x, x * 2], order[0]), lambda x: torch.cat([x, x * 2], order[0])),
        "cast": (lambda x: F.cast(x, np.float64), lambda x: x * 1),
        "dropout": (lambda x: F.dropout(x, 0), lambda x: x * 1),
    }[name]
    return ours, theirs, [draw.array(small if name == "broadcast_to" else shape)]


@case("get_item", "embed_id")
def _(name, draw, torch):
    shape = draw.length(1), *draw.shape(2)
    ids, mask = draw.rng.integers(shape[0], size=draw.shape(2)), draw.rng.random(shape[:2]) < 0.5
    index = draw.one_of((ids,), (mask,), (-1, None), (..., slice(1, None, 2))) if name == "get_item" else (ids,)
    ours = (lambda x: x[index]) if name == "get_item" else lambda x: F.embed_id(ids, x)
    return ours, lambda x: x[index], [draw.array(shape)]


@case("matmul", "linear")
def _(name, draw, torch):
    (m, k, n), stack = draw.shape(3), draw.shape(2)
    a, b = (*draw.broadcasting_to(stack), m, k), (*draw.broadcasting_to(stack), k, n)
    shapes = [draw.one_of(a, a, (k,)), draw.one_of(b, b, (k,))] if name == "matmul" else [a, (k, n), (n,)]
    return getattr(F, name), lambda a, b, bias=0: a @ b + bias, [draw.array(shape) for shape in shapes]


@case("attention", "layer_norm")
def _(name, draw, torch):
    T, stack, queries, (keys, depth, width) = torch.nn.functional, draw.shape(2), draw.length(), draw.shape(3, least=1)
    if name == "layer_norm":
        arrays = [draw.array((*draw.shape(), depth)), draw.array((depth,)), draw.array((depth,))]
        return lambda *xs: F.layer_norm(*xs, eps=0.5), lambda x, *xs: T.layer_norm(x, (depth,), *xs, eps=0.5), arrays
    sizes = [(queries, depth), (keys, depth), (keys, width)]
    shapes = [(*draw.broadcasting_to(stack), *size) for size in sizes] + [draw.broadcasting_to((queries, keys))]

    def theirs(q, k, v, bias):
        return (q @ k.mT / depth**0.5 + bias).softmax(-1) @ v

    arrays = [draw.array(shape, -1, 1) for shape in shapes]
    return lambda *xs: F.attention(*xs[:3], xs[3] / 1), theirs, arrays


@case("where", "stack", "split", "pad", "var", "reshape_like", "resize")
def _(name, draw, torch):
    T, axis = torch.nn.functional, draw.one_of(0, 1, -1)
    shape = (draw.length(), *draw.shape(3, least=1)) if name == "resize" else draw.shape(4, least=name == "var")
    mask, size, widths = draw.rng.random(draw.broadcasting_to(shape)) < 0.5, draw.pair(1, 9), draw.pair(0, 2)
    ours, theirs = {
        "where": (lambda x: F.where(mask, x, x * 2), lambda x: x.where(torch.tensor(mask), x * 2)),
        "stack": (lambda x: F.stack([x, x * 2], axis), lambda x: torch.stack([x, x * 2], axis)),
        "split": (lambda x: F.split(x, widths, axis)[1], lambda x: x.tensor_split(widths, axis)[1]),
        "pad": (lambda x: F.pad(x, widths), lambda x: T.pad(x, widths * 4)),
        "var": (lambda x: F.var(x, axis), lambda x: x.var(axis, correction=0)),
        "reshape_like": (lambda x: F.reshape_like(x, x.T), lambda x: x.reshape(shape[::-1])),
        "resize": (lambda x: F.resize(x, size), lambda x: T.interpolate(x, size, mode="bilinear")),
    }[name]
    return ours, theirs, [draw.array(shape)]


@case("conv2d")
def _(name, draw, torch):
    (window, images, filters, _), groups = draw.convolution(), draw.one_of(1, 1, 1, 2, 3)
    shapes = (images[0], images[1] * groups, *images[2:]), (filters[0] * groups, *filters[1:]), (filters[0] * groups,)
    options, arrays = (*window[1:], groups), [draw.array(shape) for shape in shapes]
    return lambda *xs: F.conv2d(*xs, *options), lambda *xs: torch.conv2d(*xs, *options), arrays


@case("deconv2d")
def _(name, draw, torch):
    (_, stride, pad, dilation), images, filters, outputs = draw.convolution()

    def theirs(x, W, b):
        return torch.nn.grad.conv2d_input(images, W, x, stride, pad, dilation) + b[:, None, None]

    arrays = [draw.array(shape) for shape in (outputs, filters, filters[1:2])]
    return lambda *xs: F.deconv2d(*xs, stride, pad, images[2:], dilation), theirs, arrays


@case("pooling", "average_pooling", "upsample", "im2col", "col2im")
def _(name, draw, torch):
    T, window = torch.nn.functional, draw.window()
    (size, stride, pad, _), shape = window, draw.images(window)
    rows = shape[0], np.prod(window.positions(shape[2:])), shape[1] * np.prod(size)
    ours, theirs = {
        "pooling": (lambda x: F.pooling(x, size, stride, pad), lambda x: T.max_pool2d(x, size, stride, pad)),
        "average_pooling": (lambda x: F.average_pooling(x, *window[:3]), lambda x: T.avg_pool2d(x, *window[:3])),
        "upsample": (lambda x: F.upsample(x, size), lambda x: T.interpolate(x, scale_factor=size)),
        "im2col": (lambda x: F.im2col(x, *window[:3]), lambda x: T.unfold(x, size, 1, pad, stride).mT.flatten(0, 1)),
        "col2im": (
            lambda x: F.col2im(x, shape, size, stride, pad),
            lambda x: T.fold(x.reshape(rows).mT, shape[2:], size, 1, pad, stride),
        ),
    }[name]
    return ours, theirs, [draw.array((rows[0] * rows[1], rows[2]) if name == "col2im" else shape)]


@case("roi_pooling")
def _(name, draw, torch):
    shape, size = draw.shape(4, least=1), draw.pair(1, 3)
    starts = draw.rng.integers([shape[0], shape[3], shape[2]], size=(draw.length(), 3))
    regions = np.hstack([starts, draw.rng.integers(starts[:, 1:], shape[:1:-1]) + 1])
    # Ties may go to any of their pixels, so a ramp breaks them.
    ramp = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) / 8

    def theirs(x):
        crops = [(x + torch.tensor(ramp))[[n], :, y0:y1, x0:x1] for n, x0, y0, x1, y1 in regions.tolist()]
        none = x.sum() * x.new_zeros(0, shape[1], *size)
        return torch.cat([none, *[torch.nn.functional.adaptive_max_pool2d(crop, size) for crop in crops]])

    return lambda x: F.roi_pooling(x + ramp, regions, size), theirs, [draw.array(shape, -3, 3) * 101]


@case("batch_norm", "channel_affine", "norm_as_affine")
def _(name, draw, torch):
    shape = draw.length(), draw.length(1), *draw.shape(draw.one_of(0, 2))
    axes, along = (0, *range(2, len(shape))), (shape[1], *[1] * (len(shape) - 2))
    mean, variance = np.full(shape[1], 0.5, np.float32), np.full(shape[1], 3, np.float32)

    def ours(x, gamma, beta):
        if name == "channel_affine":
            return F.channel_affine(x, gamma, beta)
        if name == "batch_norm":
            return F.batch_norm(x, gamma, beta, mean, variance, eps=1)
        with test_mode():
            return F.batch_norm(x, gamma, beta, mean, variance, eps=1)

    def theirs(x, gamma, beta):
        if name == "batch_norm" and x.numel():
            x = x - x.mean(axes, True)
            x = x / ((x * x).mean(axes, True) + 1).sqrt()
        return ((x - 0.5) / 2 if name == "norm_as_affine" else x) * gamma.reshape(along) + beta.reshape(along)

    return ours, theirs, [draw.array(shape), draw.array(shape[1:2]), draw.array(shape[1:2])]


@case("mean_squared_error", "smooth_l1_loss", "binary_cross_entropy", "sigmoid_cross_entropy", "sigmoid_focal_loss")
def _(name, draw, torch):
    T, shape = torch.nn.functional, draw.shape(draw.one_of(1, 2, 3))
    if name == "binary_cross_entropy":
        draw.dtype = draw.one_of(np.float32, np.float64)  # no whole number is a probability with a finite slope
    logits = lambda x, t: T.binary_cross_entropy_with_logits(x, t, reduction="none")  # noqa: E731
    each = {
        "mean_squared_error": lambda x, t: (x - t) ** 2,
        "smooth_l1_loss": lambda x, t: T.smooth_l1_loss(x, t, reduction="none"),
        "binary_cross_entropy": lambda p, t: T.binary_cross_entropy(p, t, reduction="none"),
        "sigmoid_cross_entropy": logits,
        "sigmoid_focal_loss": lambda x, t: logits(x, t) * (x.sigmoid() - t) ** 2,
    }[name]
    squeezed = tuple(n for n in shape if n != 1)  # a target and a weight may lack the axes of length 1
    limits = (0.1, 0.9) if name == "binary_cross_entropy" else (-3, 3)
    arrays = [draw.array(shape, *limits), draw.array(draw.one_of(shape, squeezed), 0, 1)]
    arrays += [draw.array(draw.one_of(shape, squeezed), 0, 2)] if name.startswith("sigmoid") else []

    def theirs(x, t, *weight):
        losses = each(x, t.reshape(shape))
        return (losses * weight[0].reshape(shape) if weight else losses).sum() / max(1, len(x))

    return lambda x, t, *weight: getattr(F, name)(x, t, **dict(zip(["weight"], weight))), theirs, arrays


@case("softmax_cross_entropy")
def _(name, draw, torch):
    shape = draw.length(), draw.length(1)
    labels = draw.rng.integers(shape[1], size=shape[0]).astype(draw.one_of(np.uint8, np.int32, np.uint64))

    def theirs(x):
        return torch.nn.functional.cross_entropy(x, torch.tensor(labels).long(), reduction="sum") / max(1, len(x))

    return lambda x: F.softmax_cross_entropy(x, labels), theirs, [draw.array(shape)]


@pytest.fixture
def torch(torch):
    """On arrays this small, PyTorch's threads only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch
    torch.set_num_threads(before)


def test_every_function_has_a_case():
    assert set(CASES) == set(F.__all__) - {"accuracy"}  # which has no gradient


def assert_close(ours, truth, tolerance, story):
    ours, truth = backend.to_cpu(ours), np.asarray(truth)
    assert ours.shape == truth.shape, story
    assert np.linalg.norm(ours - truth) <= tolerance * (1 + np.linalg.norm(truth)), story


@pytest.mark.parametrize("name", CASES)
def test_an_op_and_its_gradients_are_pytorchs(name, torch):
    for seed in range(150 if "conv" in name else 40):
        draw = Draw(name, seed)
        ours, theirs, arrays = CASES[name](name, draw, torch)
        story = f"seed {seed}: {[(array.shape, array.strides, array.dtype.name) for array in arrays]}"
        tolerance = 1e-9 if draw.dtype == np.float64 else 5e-5
        xs = [Variable(array) for array in arrays]
        tensors = [torch.tensor(array.astype(float, order="C").copy(), requires_grad=True) for array in arrays]
        y, truth = ours(*xs), theirs(*tensors)
        assert_close(y.data, truth.detach(), tolerance, story)
        y.grad = Variable(gy := draw.array(y.shape))
        y.backward()
        gradients = torch.autograd.grad(truth, tensors, torch.tensor(gy.astype(float).copy()), materialize_grads=True)
        for x, gradient in zip(xs, gradients):
            assert_close(x.grad.data, gradient, tolerance, story)


def convolutions(draw):
    window, *shapes = draw.convolution()
    x, w, gy = map(draw.array, shapes)
    calls = {
        "output": (x, w, draw.array(w.shape[:1]), window),
        "input_gradient": (gy, w, x.shape[2:], window),
        "filter_gradient": (x, gy, window),
        "gradients": (x, w, gy, window),
    }
    kernels = [(columns, cuda.columns), *[(winograd, cuda.winograd)] * (window == Window((3, 3), pad=window.pad))]
    return [(twins, im2col, *call) for twins, call in itertools.product(kernels, calls.items())]


def poolings(draw):
    window = draw.window()
    x = draw.array(draw.images(window))
    y = plain.max_pool(x, window)
    calls = {
        "max_pool": (x, window),
        "max_pool_gradient": (draw.array(y.shape), x, y, window),
        "sum_pool": (x, window),
        "upsample": (draw.array(y.shape), x.shape[2:], window),
    }
    return [((pool, cuda.pool), plain, *call) for call in calls.items()]


def reductions(draw):
    shape = draw.one_of(draw.shape(2), draw.shape(4), (draw.length(), draw.length(), 61, 47))
    x, x2, (scale, shift) = draw.array(shape), draw.array(shape), (draw.array(shape[1:2]) for _ in range(2))
    calls = {"affine": (x, scale, shift, x2, shift), "dot": (x, x2), "moments": (x,)}
    total = (sums, cuda.sums), plain, "total", (x, draw.axes(x.ndim))
    return [total, *[((channels, cuda.channels), plain, *call) for call in calls.items()]]


def transformers(draw):
    stack, (queries, keys, depth, width) = draw.shape(draw.one_of(1, 2)), draw.shape(4)
    sizes = (queries, depth), (keys, depth), (keys, width), (queries, keys)
    q, k, v, bias = (draw.array((*stack, *size)) for size in sizes)
    weights = draw.array((*draw.broadcasting_to(stack), depth, width))
    calls = {
        "matmul": (q, weights, draw.array(draw.broadcasting_to((queries, width)))),
        "attention": (q, k, v, draw.one_of(None, bias)),
        "layer_norm": (q, draw.array((depth,)), draw.array((depth,)), 0.1),
        "normal_cdf": (q,),
        "gelu": (q,),
    }
    return [((cpu.tokens, tokens), tokens, *call) for call in calls.items()]  # a GPU runs the plain one


@pytest.mark.parametrize("family", [convolutions, poolings, reductions, transformers])
def test_a_fast_kernel_gives_what_the_plain_one_does(family, move):
    on_gpu = move is backend.to_gpu
    for seed in range(12 if on_gpu else 120):
        draw = Draw(family.__name__, seed)
        draw.dtype, draw.may_be_empty = np.float32, False  # the selector gives anything else to the plain kernel
        for twins, oracle, name, arguments in family(draw):
            results = getattr(twins[on_gpu], name)(*[move(x) if isinstance(x, np.ndarray) else x for x in arguments])
            truths = getattr(oracle, name)(*[x.astype(float) if isinstance(x, np.ndarray) else x for x in arguments])
            for result, truth in zip(*[x if isinstance(x, tuple) else [x] for x in (results, truths)], strict=True):
                assert_close(result, truth, 2e-4, f"seed {seed}: {twins[on_gpu].__name__}.{name}")


@pytest.mark.parametrize("name", ["mul", "exp", "relu", "sigmoid", "softplus", "softmax", "sum", "max"])
def test_arrays_that_are_cut_into_chunks(name, torch):
    """Large enough for the threads, with axes of length 1 in any place."""
    for seed in range(3):
        draw = Draw("large", name, seed)
        draw.dtype, shape = np.float32, tuple(draw.rng.permutation([1, 1, 7, 76_000]).tolist())
        draw.shape = lambda *_, shape=shape, **__: shape
        ours, theirs, arrays = CASES[name](name, draw, torch)
        xs, tensors = [Variable(a) for a in arrays], [torch.tensor(a.astype(float).copy()) for a in arrays]
        y, truth = ours(*xs), theirs(*[tensor.requires_grad_() for tensor in tensors])
        y.sum().backward(), truth.sum().backward()
        assert relative_error(y, truth.detach().numpy()) < 1e-4
        assert_close(xs[0].grad.data, tensors[0].grad, 1e-3, seed)


@pytest.mark.parametrize("name", ["channels", "columns", "pool", "sums", "tokens", "updates", "winograd"])
def test_both_devices_offer_the_same_functions(name):
    def functions(module):
        ours = [f for f in vars(module).values() if getattr(f, "__module__", None) == module.__name__]
        return {f.__name__ for f in ours if f.__name__[0].islower()}

    assert functions(getattr(cpu, name)) == functions(getattr(cuda, name))
