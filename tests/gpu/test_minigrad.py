"""The framework on the GPU, against itself on NumPy."""

import sys

import numpy as np
import pytest

import minigrad.functions as F
import minigrad.layers as L
from minigrad import DataLoader, DeviceError, Variable, backend, fuse, gradcheck, optimizers, using_config
from minigrad.backend import on_gpu, to_cpu, to_gpu
from minigrad.kernels.elementwise import PIECE
from minigrad.models import Sequential
from tests.helpers import relative_error
from tests.minigrad.test_ops import CASES, case

pytestmark = pytest.mark.usefixtures("cupy")
IMAGES = np.random.default_rng(0).standard_normal((4, 3, 6, 6)).astype(np.float32)
LABELS = np.array([0, 2, 1, 2])


def value_and_gradients(f, arrays):
    xs = [Variable(array) for array in arrays]
    y = f(*xs)
    (y * backend.beside(np.random.default_rng(1).standard_normal(y.shape), y.data)).sum().backward()
    return [y.data, *[x.grad.data for x in xs]]


def assert_alike(on_device, on_host, tolerance=1e-4):
    for ours, truth in zip(on_device, on_host, strict=True):
        assert on_gpu(ours) and not on_gpu(truth) and ours.dtype == truth.dtype
        assert relative_error(ours, truth) < tolerance


def assert_same_on_both(f, arrays, tolerance=1e-4):
    assert_alike(value_and_gradients(f, map(to_gpu, arrays)), value_and_gradients(f, arrays), tolerance)


def network(seed=0):
    """All its weights but the norm's inside ConvNorm are made at the first call."""
    rng = np.random.default_rng(seed)
    convs = L.ConvNorm(4, 3, rng=rng), F.relu, L.Conv2d(4, 3, rng=rng), F.relu
    return Sequential(*convs, L.BatchNorm(), F.flatten, L.Linear(3, rng=rng))


def weights(model):
    return [param.data for param in model.params()]


def step(model, optimizer, move):
    model.cleargrads()
    F.softmax_cross_entropy(model(move(IMAGES)), move(LABELS)).backward()
    optimizer.update()


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match(name, dtype, tolerance):
    assert_same_on_both(*case(name, dtype), tolerance)


def test_arrays_that_the_cpu_would_share_among_threads(rng):
    def f(x, W, b):
        running = [backend.beside(np.ones(8), x.data) for _ in range(2)]
        return F.pooling(F.relu(F.batch_norm(F.conv2d(x, W, pad=1), b, b, *running)), 2, 2)

    shapes = (PIECE // (8 * 64 * 64), 8, 64, 64), (8, 8, 3, 3), (8,)
    assert_same_on_both(f, [rng.standard_normal(shape) for shape in shapes])


@pytest.mark.parametrize("index", [np.array([2, 0, 2]), np.array([True, False, True])], ids=["numbers", "mask"])
def test_an_index_on_the_device(rng, index):
    assert_same_on_both(lambda x: x[backend.beside(index, x.data), 1:], [rng.standard_normal((3, 4))])


@fuse
def every_operation(x, y, unused, power):
    smooth = F.sigmoid(x) * F.tanh(y) - F.softplus(-x) / F.exp(y) + F.log(x * x + 1) ** power
    return smooth, F.maximum(x, y) * F.minimum(x, 0.5) + F.relu(x + y) * abs(y) + F.minimum(x, np.inf)


def test_a_fused_formula_has_the_values_and_gradients_of_its_ops(rng):
    def f(x, y):
        return F.concat(every_operation(x, y, 3, power=1.5), 0)

    arrays = [rng.standard_normal((5, 4, 3)).transpose(1, 2, 0), rng.standard_normal((3, 1))]
    assert_same_on_both(f, arrays, 1e-12)
    assert gradcheck(f, *map(to_gpu, arrays), order=2)


def test_a_fused_formula_is_one_launch_each_way_unless_it_is_watched(stand_in):
    x, seen = Variable(to_gpu(np.ones(3))), []
    for _ in range(2):
        x.cleargrad()
        stand_in.counts.clear()
        every_operation(x, x.data, 3, power=1.5)[0].backward()
    assert stand_in.counts["launches"] == 3  # with the zeros that are the other result's gradient
    with using_config("watch", lambda op, *_: seen.append(type(op).__name__)):
        every_operation(x, x, 3, power=1.5)
    assert "Sigmoid" in seen


def test_a_fused_formula_says_what_it_cannot_use():
    with pytest.raises(TypeError, match="cannot use sin"):
        fuse(F.sin)(to_gpu(np.ones(3)))


def test_a_frozen_norm_follows_any_change_to_its_weights():
    results = []
    for move in to_gpu, to_cpu:
        layer = L.ConvNorm(4, 3, rng=np.random.default_rng(0))
        layer.norm.freeze()
        layer.to_gpu() if move is to_gpu else None
        layer(move(IMAGES))
        layer.norm.avg_var.data[:2] = 9
        results.append([layer(move(IMAGES)).data])
    assert_alike(*results)


def test_gradients_do_not_share_memory():
    a, b = Variable(to_gpu(np.ones((2, 3)))), Variable(to_gpu(np.ones(6)))
    ((a + b.reshape(2, 3)) * 2).backward()
    a.grad.data *= 0
    assert (b.grad.data.get() == 2).all()


@pytest.mark.parametrize("name", ["SGD", "MomentumSGD", "AdaGrad", "Adam", "AdamW"])
def test_optimisers_and_hooks_match(name):
    def trained(gpu):
        model = network()
        if gpu:
            model.to_gpu()
        optimizer = getattr(optimizers, name)(lr=np.float64(0.01)).setup(model)
        for hook in optimizers.WeightDecay(0.1), optimizers.ClipGrad(0.5), optimizers.FreezeParam(model.layers[2]):
            optimizer.add_hook(hook)
        for _ in range(3):
            step(model, optimizer, to_gpu if gpu else to_cpu)
        return weights(model)

    assert_alike(trained(gpu=True), trained(gpu=False), 1e-3)


def test_an_optimisers_state_follows_the_model():
    moved, still = network(), network()
    for model, moves in (moved, [to_cpu, to_gpu, to_cpu, to_gpu]), (still, [to_cpu] * 4):
        optimizer = optimizers.MomentumSGD().setup(model)
        for move in moves:
            model.to_gpu() if move is to_gpu else model.to_cpu()
            step(model, optimizer, move)
    assert_alike(weights(moved), weights(still), 1e-3)


def test_lazy_layers_make_their_weights_on_the_device():
    model, twin = network(), network()
    model.to_gpu()
    assert_alike([model(to_gpu(IMAGES)).data, *weights(model)], [twin(IMAGES).data, *weights(twin)])


@pytest.mark.parametrize("called", [False, True], ids=["lazy", "called"])
@pytest.mark.parametrize(("source", "target"), [(to_gpu, to_cpu), (to_cpu, to_gpu), (to_gpu, to_gpu)])
def test_weights_load_on_either_device(tmp_path, source, target, called):
    saved, loaded = network(0), network(1)
    for model, move in (saved, source), (loaded, target):
        model.to_gpu() if move is to_gpu else model.to_cpu()
    saved(source(IMAGES))
    if called:
        loaded(target(IMAGES))
    saved.save_weights(tmp_path / "weights.h5")
    loaded.load_weights(tmp_path / "weights.h5")
    for ours, truth in zip(weights(loaded), weights(saved), strict=True):
        assert on_gpu(ours) == (target is to_gpu) and np.array_equal(to_cpu(ours), to_cpu(truth))


def test_the_loader_uploads_its_batches():
    loader = DataLoader(list(zip(IMAGES, LABELS)), 3, shuffle=False)
    loader.to_gpu()
    uploaded = list(loader)
    loader.to_cpu()
    for ours, truth in zip(uploaded, loader, strict=True):
        assert_alike(ours, truth)


MIXTURES = {
    "array on the right": lambda host, device: Variable(device) + host,
    "array on the left": lambda host, device: host * Variable(device),
    "device array on the left": lambda host, device: device - Variable(host),
    "matmul": lambda host, device: F.matmul(host, device),
    "concat": lambda host, device: F.concat([device, host]),
    "layer on the host": lambda host, device: L.Linear(2)(device),
    "norm on the host": lambda host, device: L.BatchNorm()(device),
    "conv on the host": lambda host, device: L.Conv2d(2, 1)(device.reshape(1, 1, 2, 2)),
    "target": lambda host, device: F.mean_squared_error(device, host),
    "labels": lambda host, device: F.softmax_cross_entropy(host, device[0].astype(int)),
    "index": lambda host, device: Variable(host)[device > 0],
}


@pytest.mark.parametrize("name", MIXTURES)
def test_mixing_devices_is_explained(name):
    with pytest.raises(DeviceError, match="to_gpu"):
        MIXTURES[name](np.ones((2, 2)), to_gpu(np.ones((2, 2))))


def test_running_out_of_memory_is_explained(cupy):
    x, pool = to_gpu(np.ones((1, 8, 256, 256), np.float32)), cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + 1000)
    try:
        with pytest.raises(DeviceError, match="no room for .* MB more: use a smaller batch") as caught:
            F.upsample(x, 8)
    finally:
        pool.set_limit(size=0)
    assert isinstance(caught.value, MemoryError) and float(F.concat([x] * 16).sum()) == 16 * x.size


def test_a_missing_cupy_or_driver_is_explained(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.cuda, "is_available", lambda: False)
    with pytest.raises(DeviceError, match="driver"):
        network().to_gpu()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r'pip install "cupy-cuda13x\[ctk\]"'):
        network().to_gpu()
    assert not backend.gpu_available()


@pytest.mark.parametrize(("operator", "library"), [("__add__", "libnvrtc"), ("__matmul__", "libcublas")])
def test_a_card_that_cannot_compile_or_multiply_is_not_taken(stand_in, monkeypatch, operator, library):
    def fail(*_):
        raise ImportError(f"{library}.so.13: cannot open shared object file")

    monkeypatch.setattr(stand_in.ndarray, operator, fail)
    monkeypatch.setattr(backend, "_start", backend._start.__wrapped__)
    with pytest.raises(DeviceError, match=f"cannot use the GPU .*{library}.*pip install"):
        network().to_gpu()
    assert not backend.gpu_available()
