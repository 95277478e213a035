import numpy as np
import pytest

from minigrad import Layer, Parameter, Variable, optimizers, using_config
from tests.helpers import relative_error


def layer_with(array):
    layer = Layer()
    layer.w = Parameter(array)
    return layer


@pytest.mark.parametrize("shape", [(), (5, 3), (300, 700)])
@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        ("SGD", "SGD", {}),
        ("MomentumSGD", "SGD", {"momentum": 0.8}),
        ("AdaGrad", "Adagrad", {"eps": 1e-3}),
        ("Adam", "Adam", {"eps": 1e-3}),
        ("AdamW", "AdamW", {"weight_decay": 0.3}),
    ],
)
def test_updates_match_pytorch(torch, rng, ours, theirs, options, shape):
    start = np.array(rng.standard_normal(shape), np.float32)
    layer, tensor = layer_with(start.copy(order="F")), torch.tensor(start, requires_grad=True)
    optimizer = getattr(optimizers, ours)(lr=np.float64(0.1), **options).setup(layer)
    oracle = getattr(torch.optim, theirs)([tensor], lr=0.1, **options)
    optimizer.add_hook(optimizers.ClipGrad(2))
    for _ in range(5):
        gradient = np.array(rng.standard_normal(shape), np.float32)
        layer.w.grad, tensor.grad = Variable(gradient.copy()), torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([tensor], 2)
        optimizer.update(), oracle.step()
    assert layer.w.dtype == np.float32
    assert relative_error(layer.w.data - start, tensor.detach().numpy() - start) < 1e-4


@pytest.mark.parametrize("name", ["SGD", "MomentumSGD", "AdaGrad", "Adam", "AdamW"])
def test_a_fast_update_is_the_formula(name, move, monkeypatch):
    kind = getattr(optimizers, name)
    fast, calls = optimizers.FAST[kind.update_one], []
    monkeypatch.setitem(optimizers.FAST, kind.update_one, lambda *arguments: calls.append(fast(*arguments)))

    def trained(plainly):
        start, *gradients = np.random.default_rng(0).standard_normal((4, 300, 230), np.float32)
        layer = layer_with(move(start).T)
        optimizer = kind(lr=0.1).setup(layer)
        optimizer.scale_lr(layer, 3)
        with using_config("force_im2col", plainly):
            for gradient in gradients:
                layer.w.grad = Variable(move(gradient.T.copy()))
                optimizer.update()
        return [layer.w.data, *optimizer.state_of(layer.w)]

    assert max(map(relative_error, trained(plainly=False), trained(plainly=True))) < 1e-6
    assert len(calls) == 3


def test_a_subclasss_formula_runs_whatever_the_size():
    class Twice(optimizers.SGD):
        def update_one(self, param):
            super().update_one(param)
            super().update_one(param)

    layer = layer_with(np.zeros(100_000))
    layer.w.backward()
    Twice(lr=1).setup(layer).update()
    assert (layer.w.data == -2).all()


def test_adagrad_follows_its_formula():
    layer = layer_with(np.array([1.0]))
    optimizer = optimizers.AdaGrad(lr=0.5).setup(layer)
    for gradient in (3.0, 4.0):
        layer.w.grad = Variable(np.array([gradient]))
        optimizer.update()
    assert float(layer.w) == pytest.approx(1 - 0.5 * 3 / 3 - 0.5 * 4 / 5)


def test_hooks_and_a_layers_own_rate():
    model = Layer()
    model.plain, model.slow, model.frozen = (layer_with(np.broadcast_to(2.0, 1)) for _ in range(3))
    optimizer = optimizers.SGD(1).setup(model)
    optimizer.scale_lr(model.slow, 0.1)
    optimizer.add_hook(optimizers.FreezeParam(model.frozen))
    optimizer.add_hook(optimizers.WeightDecay(0.25))
    sum(model.params()).backward()
    optimizer.update()
    assert [float(w) for w in model.params()] == pytest.approx([0.5, 1.85, 2])


def test_schedules():
    assert [optimizers.warmup(step, 4) for step in range(5)] == [0.25, 0.5, 0.75, 1, 1]
    assert [optimizers.cosine_decay(progress, 0.2) for progress in (0, 0.5, 1, 2)] == pytest.approx([1, 0.6, 0.2, 0.2])
