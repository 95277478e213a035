"""One table of cases for all ops, on both devices: gradients to second order, dtypes, and inputs left as they were."""

import numpy as np
import pytest

import minigrad
import minigrad.functions as F
from minigrad import Function, Variable, backend, gradcheck
from minigrad.functions.conv_block import conv_block
from minigrad.functions.fusion import Fused
from minigrad.kernels.windows import Window


def positive(x):
    return x * x + 0.5


def batch_norm(x, gamma, beta):
    running = [backend.beside(np.ones(len(gamma), x.dtype), x.data) for _ in range(2)]
    return F.batch_norm(x, gamma, beta, *running)


def batch_norm_in_test_mode(*inputs):
    with minigrad.test_mode():
        return batch_norm(*inputs)


def by_im2col(*inputs):
    with minigrad.using_config("force_im2col", True):
        return F.conv2d(*inputs, stride=(2, 1), pad=(1, 2), dilation=(1, 2))


IMAGES = (2, 3, 7, 6)
SOME = np.array([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], bool)
# A name is that of a function in minigrad.functions, then what is special about the case.
CASES = {
    "add": (F.add, (3, 4), (3, 4)),
    "add broadcast": (lambda a, b: a + b + 2, (4, 1), (2, 1, 3)),
    "sub broadcast": (lambda a, b: 1 - (a - b), (3,), (2, 3)),
    "neg": (lambda x: -x, (3, 2)),
    "mul broadcast": (lambda a, b: 3 * a * b, (4, 1), (1, 4)),
    "mul by itself": (lambda x: x * x * x, (5,)),
    "mul scalars": (F.mul, (), ()),
    "div broadcast": (lambda a, b: a / positive(b) + 2 / positive(a), (2, 3), (3,)),
    "pow": (lambda x: x**3 + x**2 + x**1 + x**0 + positive(x) ** np.float64(-1.5), (4,)),
    "sqrt": (lambda x: F.sqrt(positive(x)), (4,)),
    "exp": (F.exp, (2, 3)),
    "log": (lambda x: F.log(positive(x)), (2, 3)),
    "sin": (F.sin, (2, 3)),
    "cos": (F.cos, (2, 3)),
    "abs": (abs, (2, 3)),
    "maximum broadcast": (F.maximum, (4, 3), (3,)),
    "minimum broadcast": (F.minimum, (4, 1), (4, 3)),
    "clip": (lambda x: F.clip(x, -0.5, 0.5), (4, 3)),
    "where broadcast": (lambda a, b: F.where(SOME, a, b) + F.where(SOME, 2, a), (2, 1, 4), (4,)),
    "cast": (lambda x: F.cast(x, x.dtype), (3,)),
    "reshape": (lambda x: x.reshape(4, -1).reshape((2, 12)), (2, 3, 4)),
    "flatten": (F.flatten, IMAGES),
    "expand_dims": (lambda x: F.expand_dims(x, -2), (2, 3)),
    "transpose": (lambda x: x.T, (2, 3, 4)),
    "transpose axes": (lambda x: x.transpose(1, -1, 0), (2, 3, 4)),
    "broadcast_to": (lambda x: F.broadcast_to(x, (2, 3, 4)), (3, 1)),
    "get_item slices": (lambda x: x[1, ::-2, None, ...], (3, 5, 2)),
    "get_item repeated": (lambda x: x[[0, 0, 2], :, [1, 1, 0]], (3, 5, 2)),
    "get_item mask": (lambda x: x[np.array([True, False, True])], (3, 2)),
    "embed_id": (lambda W: F.embed_id(np.array([[0, 2], [2, 2]]), W), (4, 3)),
    "concat": (lambda a, b: F.concat([a, b, a]), (2, 3, 2), (2, 1, 2)),
    "concat last axis": (lambda a, b: F.concat([a, b], -1), (2, 3), (2, 1)),
    "stack": (lambda a, b: F.stack([a, b, a], -2), (2, 3), (2, 3)),
    "split": (lambda x: F.split(x, [1, 3], -1)[1] * F.split(x, 2, axis=1)[0], (3, 4)),
    "pad": (lambda x: F.pad(x, ((0, 2), (1, 0))), (2, 3)),
    "reshape_like": (lambda x: F.reshape_like(x, SOME), (2, 6)),
    "var": (lambda x: F.var(x, (0, 2), ddof=1), (2, 3, 4)),
    "sum": (F.sum, (2, 3)),
    "sum axes": (lambda x: x.sum((0, -1), keepdims=True), (2, 3, 4)),
    "sum_to": (lambda x: F.sum_to(x, (3, 1)), (2, 3, 4)),
    "mean": (lambda x: x.mean(axis=1), (2, 3, 4)),
    "average": (F.average, (2, 3)),
    "max": (lambda x: x.max(axis=(0, 2)), (2, 3, 4)),
    "min": (lambda x: x.min(axis=-1, keepdims=True) + x.min(), (2, 3)),
    "matmul": (F.matmul, (2, 3), (3, 4)),
    "matmul broadcast": (lambda a, b: a @ b, (2, 1, 2, 3), (3, 3, 4)),
    "matmul vectors": (lambda a, b, c: a @ b @ c, (3,), (3, 4), (4,)),
    "linear": (F.linear, (2, 3), (3, 4), (4,)),
    "linear without bias": (F.linear, (5, 2, 3), (3, 4)),
    "linear of tokens": (F.linear, (2, 2, 2, 3), (3, 4), (4,)),
    "attention": (F.attention, (2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 2)),
    "attention masked": (lambda *xs: F.attention(*xs, SOME), (1, 2, 3, 2), (2, 2, 4, 2), (2, 1, 4, 3)),
    "attention with a learned bias": (F.attention, (2, 3, 2), (2, 4, 2), (2, 4, 3), (3, 4)),
    "layer_norm": (F.layer_norm, (2, 3, 5), (5,), (5,)),
    "layer_norm of one vector": (lambda *xs: F.layer_norm(*xs, eps=0.1), (4,), (4,), (4,)),
    "gelu": (F.gelu, (3, 4)),
    "silu": (F.silu, (3, 4)),
    "relu": (F.relu, IMAGES),
    "leaky_relu": (lambda x: F.leaky_relu(x, 0.1), IMAGES),
    "leaky_relu steep": (lambda x: F.leaky_relu(x, 3), (3, 4)),
    "sigmoid": (F.sigmoid, (3, 4)),
    "tanh": (F.tanh, (3, 4)),
    "softplus": (F.softplus, (3, 4)),
    "softmax": (F.softmax, (3, 4, 2)),
    "log_softmax": (lambda x: F.log_softmax(x, -1), (3, 4)),
    "dropout": (lambda x: F.dropout(x, 0.3, np.random.default_rng(0)), (3, 4)),
    "conv2d im2col": (by_im2col, IMAGES, (4, 3, 3, 2), (4,)),
    "conv2d winograd": (lambda *xs: F.conv2d(*xs, pad=1), (2, 8, 7, 6), (4, 8, 3, 3), (4,)),
    "conv2d winograd unpadded": (F.conv2d, (1, 8, 5, 9), (2, 8, 3, 3)),
    "conv2d strided": (lambda *xs: F.conv2d(*xs, stride=2, pad=1), IMAGES, (4, 3, 3, 3), (4,)),
    "conv2d dilated": (lambda *xs: F.conv2d(*xs, pad=2, dilation=2), IMAGES, (2, 3, 3, 3)),
    "conv2d 1x1": (F.conv2d, IMAGES, (4, 3, 1, 1), (4,)),
    "conv2d groups": (lambda *xs: F.conv2d(*xs, stride=(2, 1), pad=1, groups=2), (2, 4, 5, 4), (6, 2, 3, 2), (6,)),
    "conv2d depthwise": (lambda *xs: F.conv2d(*xs, pad=2, dilation=2, groups=3), IMAGES, (3, 1, 3, 3)),
    "deconv2d": (lambda *xs: F.deconv2d(*xs, stride=2, pad=1, outsize=(6, 7)), (2, 3, 3, 4), (3, 2, 3, 3), (2,)),
    "deconv2d winograd": (F.deconv2d, (1, 2, 3, 4), (2, 8, 3, 3)),
    "im2col": (lambda x: F.im2col(x, (3, 2), 2, 1), IMAGES),
    "col2im": (lambda x: F.col2im(x, (2, 1, 4, 3), 2), (12, 4)),
    "pooling": (lambda x: F.pooling(x, 2, 2), IMAGES),
    "pooling overlapping": (lambda x: F.pooling(x, 3, (2, 1), 1), IMAGES),
    "average_pooling": (lambda x: F.average_pooling(x, (3, 2), 2, 1), IMAGES),
    "roi_pooling": (lambda x: F.roi_pooling(x, [[1, 0, 0, 12, 10], [0, 2, 3, 4, 9]], (2, 3), 0.5), IMAGES),
    "upsample": (lambda x: F.upsample(x, (2, 3)), IMAGES),
    "resize": (lambda x: F.resize(x, (4, 9)), IMAGES),
    "resize bicubic": (lambda x: F.resize(x, scale=1.5, mode="bicubic"), (1, 2, 3, 4)),
    "channel_affine": (F.channel_affine, IMAGES, (3,), (3,)),
    "norm_as_affine": (lambda g, b, m, v: F.concat(F.norm_as_affine(g, b, m, positive(v), 1e-5), 0), *[(3,)] * 4),
    "batch_norm": (batch_norm, IMAGES, (3,), (3,)),
    "batch_norm of vectors": (batch_norm, (5, 3), (3,), (3,)),
    "batch_norm in test mode": (batch_norm_in_test_mode, IMAGES, (3,), (3,)),
    "mean_squared_error": (F.mean_squared_error, (3, 4), (3, 4)),
    "smooth_l1_loss": (F.smooth_l1_loss, (3, 4), (3, 4)),
    "binary_cross_entropy": (lambda p, t: F.binary_cross_entropy(F.sigmoid(p), F.sigmoid(t)), (3, 4), (3, 4)),
    "sigmoid_cross_entropy": (F.sigmoid_cross_entropy, (3, 4), (3, 4)),
    "sigmoid_focal_loss": (lambda x, t: F.sigmoid_focal_loss(x, F.sigmoid(t), 1.5, 0.25), (3, 4), (3, 4)),
    "softmax_cross_entropy": (lambda x: F.softmax_cross_entropy(x, np.array([2, 0, 2])), (3, 4)),
}


def strided(array, move):
    """The same numbers as a view that skips elements, with its axes in reverse order in memory. Read-only on a CPU."""
    pairs = np.stack([array.T, array.T], axis=-1).copy()
    pairs.flags.writeable = False
    return move(pairs)[..., 0].T


def case(name, dtype=np.float64):
    f, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    return f, [np.asarray(rng.standard_normal(shape), dtype) for shape in shapes]


def check(f, arrays):
    # Squaring makes the gradient that reaches the op depend on the inputs, so the op's own second order is tested.
    assert gradcheck(lambda *xs: f(*xs) ** 2, *arrays, order=2)


@pytest.mark.parametrize("layout", ["contiguous", "strided"])
@pytest.mark.parametrize("name", CASES)
def test_gradients_to_second_order(name, layout, move):
    f, arrays = case(name)
    check(f, [strided(array, move) if layout == "strided" else move(array) for array in arrays])


@pytest.mark.parametrize("name", [name for name in CASES if len(CASES[name]) > 2])
def test_each_gradient_alone_has_what_it_needs(name, move):
    f, arrays = case(name)
    arrays = [move(array) for array in arrays]
    for index in range(len(arrays)):
        constants = [minigrad.as_variable(array) for array in arrays]
        check(lambda x, i=index, rest=constants: f(*rest[:i], x, *rest[i + 1 :]), [arrays[index]])


@pytest.mark.parametrize("name", CASES)
def test_float32_stays_float32_and_inputs_stay_as_they_were(name, move):
    f, arrays = case(name, np.float32)
    xs = [Variable(move(array.copy())) for array in arrays]
    y = f(*xs)
    y.backward()
    assert y.dtype == np.float32
    for x, array in zip(xs, arrays):
        assert (x.grad.shape, x.grad.dtype) == (array.shape, np.float32)
        assert np.array_equal(backend.to_cpu(x.data), array)


def test_every_function_has_a_case():
    assert {name.split()[0] for name in CASES} == set(F.__all__) - {"accuracy"}  # which has no gradient


def gradient_of_pooling(x):
    """Its second derivative is where the last of pooling's three ops is differentiated."""
    x = x * 1
    (F.pooling(x, 2, 2) ** 2).backward(retain_grad=True, create_graph=True)
    return x.grad


def test_the_gradient_of_pooling_to_second_order(move):
    check(gradient_of_pooling, map(move, case("pooling")[1]))


def resnet_block(x, W, plus):
    return conv_block(x, W, Window((3, 3), pad=(1, 1)), np.array([0.5, -2.0]), np.array([0.1, 0.2]), plus, relu=True)


def block_inputs():
    return [np.random.default_rng(0).standard_normal(shape) for shape in [(1, 2, 3, 3), (2, 2, 3, 3), (1, 2, 3, 3)]]


def test_a_convolution_with_all_that_follows_it():
    check(resnet_block, block_inputs())


def test_every_backward_method_is_reached(monkeypatch):
    def family(cls):
        return {cls}.union(*map(family, cls.__subclasses__()))

    unreached = {op for op in family(Function) if "backward" in vars(op) and op.__module__.startswith("minigrad.")}
    unreached.remove(Fused)  # only a GPU runs it
    for op in list(unreached):

        def backward(self, *gys, op=op, original=op.backward):
            unreached.discard(op)
            return original(self, *gys)

        monkeypatch.setattr(op, "backward", backward)
    for name in CASES:
        check(*case(name))
    check(gradient_of_pooling, case("pooling")[1])
    check(resnet_block, block_inputs())
    assert not unreached
