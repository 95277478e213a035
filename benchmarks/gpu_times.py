"""Times on a GPU beside PyTorch's, in float32 and in TF32: a part of `gpu.py`. Exits with 1 if a target is missed."""

import argparse
import importlib.util
import sys
import time
from functools import partial
from statistics import median

import numpy as np
import workloads

import minigrad.functions as F
from detection.backbones import make_backbone
from detection.models.detr import DETR, sine_positions
from minigrad import Config, Variable, backend, no_grad, test_mode
from minigrad.kernels.windows import from_hwck, from_hwnc, to_hwck, to_hwnc

MODES = "float32", "TF32"
TARGETS = {"grid": {"float32": 1.5, "TF32": 0.7}, "center": {"float32": 1.0}}  # PyTorch's time over ours, for a step
MOST_MEMORY = 3e9  # bytes, for the step of grid
CONVOLUTIONS = [  # channels in and out, side, filter size and stride: VGG16's, then three of ResNet's
    (3, 64, 224, 3, 1), (64, 64, 224, 3, 1), (64, 128, 112, 3, 1), (128, 128, 112, 3, 1), (128, 256, 56, 3, 1),
    (256, 256, 56, 3, 1), (256, 512, 28, 3, 1), (512, 512, 28, 3, 1), (512, 512, 14, 3, 1), (512, 512, 7, 3, 1),
    (3, 64, 256, 7, 2), (128, 256, 32, 3, 2), (256, 64, 64, 1, 1),
]  # fmt: skip


class Timer:
    def __init__(self, quick):
        self.cupy, self.quick, self.torch = backend.require_gpu(), quick, None
        if importlib.util.find_spec("torch"):
            import torch

            if torch.cuda.is_available() or quick:
                self.torch = torch
                torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
                torch.backends.cudnn.benchmark = True  # it may try each of its algorithms
        print(f"PyTorch {self.torch.__version__}" if self.torch else "NOT COMPARED: there is no PyTorch for CUDA here")
        print(f"{'milliseconds':<42}" + "".join(f"{mode:>9}{'PyTorch':>9}{'ratio':>7}" for mode in MODES))
        self.use("float32")

    def milliseconds(self, run):
        """The median of five rounds, each of which queues five calls and then waits. The first round is not counted."""
        rounds, calls = [], 1 if self.quick else 5
        for _ in range(calls + 1):
            start = time.perf_counter()
            for _ in range(calls):
                run()
            self.cupy.cuda.Device().synchronize()  # this waits for PyTorch's work too
            rounds.append(1000 * (time.perf_counter() - start) / calls)
        return median(rounds[1:])

    def use(self, mode):
        Config.tf32 = mode == "TF32"
        if self.torch:
            self.torch.backends.cudnn.allow_tf32 = self.torch.backends.cuda.matmul.allow_tf32 = Config.tf32

    def row(self, name, ours, theirs):
        """Print both sides' times in each mode, and return PyTorch's over ours."""
        line, ratios = f"{name:<42}", {}
        for mode in MODES:
            self.use(mode)
            our_time, their_time = self.milliseconds(ours), self.milliseconds(theirs) if self.torch else np.nan
            ratios[mode] = their_time / our_time
            line += f"{our_time:9.2f}{their_time:9.2f}{ratios[mode]:7.2f}"
        self.use("float32")
        print(line)
        return ratios


def time_step(timer, name, work):
    """The ratios of time, the bytes that CuPy's pool took from the card, and whether the first losses agree."""
    pool, peer, agree = timer.cupy.get_default_memory_pool(), None, True
    if timer.torch:
        import torch_peer

        peer = torch_peer.Peer(work)
    pool.free_all_blocks()
    work.model.to_gpu()
    work.x = backend.to_gpu(work.x)
    loss = float(work())
    if peer and not (agree := np.isclose(loss, their_loss := float(peer()), rtol=1e-3)):
        print(f"MISSED: the first loss is {loss}, and PyTorch's is {their_loss}")
    return timer.row(name, work, peer), pool.total_bytes(), agree


def time_steps(timer):
    ratios = {}
    ratios["grid"], memory, grid_agrees = time_step(timer, workloads.GRID_STEP, workloads.grid_step(timer.quick))
    ratios["center"], _, center_agrees = time_step(timer, "step: center, ResNet18", workloads.center_step(timer.quick))
    print(f"The step of grid took {memory / 1e9:.2f} GB")
    missed = [f"under {MOST_MEMORY / 1e9:g} GB for grid"] if memory >= MOST_MEMORY else []
    for name, targets in TARGETS.items():
        missed += [f"{least} for {name} in {mode}" for mode, least in targets.items() if ratios[name][mode] < least]
    if missed and not timer.quick:
        print("MISSED:", "; ".join(missed))
    return grid_agrees and center_agrees and (timer.quick or not missed)


def time_layer(timer, name, ours, theirs, shapes, is_first=False, flat=False):
    """Forward and backward, with images and filters in each side's own order. A first layer's input has no gradient.

    Arrays with four axes are taken for images and filters, unless they are to stay `flat`, in C order.
    """
    rng, peer = np.random.default_rng(0), None
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    x, *rest = map(backend.to_gpu, arrays)
    inputs = [Variable(from_hwnc(to_hwnc(x)) if x.ndim == 4 and not flat else x, requires_grad=not is_first)]
    inputs += [Variable(from_hwck(to_hwck(array)) if array.ndim == 4 and not flat else array) for array in rest]

    def run():
        y = ours(*inputs)
        y.grad = Variable(y.data)
        y.backward()
        for variable in inputs:
            variable.cleargrad()

    if timer.torch:
        from torch_peer import tensor

        tensors = [tensor(array).contiguous() if flat else tensor(array) for array in arrays]
        tensors = [t.requires_grad_(x.requires_grad) for t, x in zip(tensors, inputs)]

        def peer():
            y = theirs(timer.torch.nn.functional, *tensors)
            timer.torch.autograd.grad(y, tensors[is_first:], y.detach())

    timer.row(name, run, peer)


def time_layers(timer):
    def images(channels, side):
        return (1, channels, 7, 7) if timer.quick else (10, channels, side, side)

    for c, k, side, size, stride in CONVOLUTIONS[::5] if timer.quick else CONVOLUTIONS:
        options = stride, size // 2
        ours, theirs = (lambda *xs, o=options: F.conv2d(*xs, *o)), lambda T, *xs, o=options: T.conv2d(*xs, *o)
        name, shapes = f"conv {size}x{size}/{stride}, {c} to {k}, {side} px", [images(c, side), (k, c, size, size), k]
        time_layer(timer, name, ours, theirs, shapes, is_first=c == 3)
    time_layer(timer, "ReLU, 64, 224 px", F.relu, lambda T, x: T.relu(x), [images(64, 224)])
    pooling = partial(F.pooling, kernel_size=2, stride=2)
    time_layer(timer, "pooling 2x2, 64, 224 px", pooling, lambda T, x: T.max_pool2d(x, 2), [images(64, 224)])
    norm = partial(F.batch_norm, mean=backend.to_gpu(np.zeros(64, "f")), var=backend.to_gpu(np.ones(64, "f")))
    their_norm = lambda T, x, gamma, beta: T.batch_norm(x, None, None, gamma, beta, True)  # noqa: E731
    time_layer(timer, "batch norm, 64, 56 px", norm, their_norm, [images(64, 56), 64, 64])
    tokens = (1, 7, 16) if timer.quick else (8, 785, 384)  # DINOv2's, at 392 px
    their_norm = lambda T, x, gamma, beta: T.layer_norm(x, gamma.shape, gamma, beta)  # noqa: E731
    time_layer(timer, "layer norm, 8 x 785 tokens of 384", F.layer_norm, their_norm, [tokens, tokens[2], tokens[2]])
    time_layer(timer, "GELU, 8 x 785 tokens of 1536", F.gelu, lambda T, x: T.gelu(x), [(*tokens[:2], 4 * tokens[2])])
    heads, their_attention = (tokens[0], 6, tokens[1], 64), lambda T, *xs: T.scaled_dot_product_attention(*xs)
    time_layer(timer, "attention, 8 x 785 tokens, 6 heads of 64", F.attention, their_attention, [heads] * 3, flat=True)
    return True


def time_forward(timer, name, model, ours, arrays):
    """The weights are random. The twin in `transformer_peer` takes all the arrays, and `ours` the first."""
    peer, error = None, 0
    with no_grad(), test_mode():
        ours(arrays[0][:1, :, :56, :56])  # the first call draws the weights
        if timer.torch:
            import transformer_peer
            from torch_peer import copy_params, mirror, tensor

            theirs = getattr(transformer_peer, model.name.removesuffix("-small"))
            peer = timer.torch.inference_mode()(partial(theirs, mirror(model, copy_params(model)), *tensor(arrays)))
        model.to_gpu()
        run = partial(ours, backend.to_gpu(arrays[0]))
        if peer:
            truth = peer().cpu().numpy()
            error = np.linalg.norm(backend.to_cpu(run().data) - truth) / np.linalg.norm(truth)
        timer.row(name, run, peer)
    if not error < 1e-3:
        print(f"MISSED: the result is off PyTorch's by {error:.1e}")
    return error < 1e-3


def time_transformers(timer):
    agree = []
    for batch in [1] if timer.quick else [1, 8]:
        dinov2, side = make_backbone("dinov2-small", np.random.default_rng(0)), 56 if timer.quick else 392
        name, x = f"forward: DINOv2, batch {batch}, 392 px", workloads.images(batch, side, side)
        agree.append(time_forward(timer, name, dinov2, dinov2.tokens, [x]))
    detr, x = DETR(["car"], pretrained=False), workloads.images(1, *((64, 64) if timer.quick else (480, 640)))
    positions = sine_positions(Variable(np.zeros((1, detr.width, x.shape[2] // 32, x.shape[3] // 32), "f"))).data
    agree.append(time_forward(timer, "forward: DETR, 640x480", detr, lambda x: detr(x).boxes, [x, positions]))
    return all(agree)


PARTS = {"steps": time_steps, "layers": time_layers, "transformers": time_transformers}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try this script; no time is judged")
    options = parser.parse_args()
    sys.exit(0 if PARTS[options.part](Timer(options.quick)) else 1)
