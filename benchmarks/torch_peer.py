"""PyTorch twins of minigrad's networks, losses and optimisers, copied from the objects that they are compared with.

This never imports minigrad, so a twin can be saved, and then measured in a process that holds PyTorch alone.
"""

from collections import defaultdict

import numpy as np
import torch
import torch.nn.functional as T

ORDERS = torch.channels_last, torch.contiguous_format


def tensor(value, order=torch.channels_last):
    """A copy of an array: float32 if it is real, and in this memory order if it has four axes. All else is kept."""
    if isinstance(value, list):
        return [tensor(item, order) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    copy = torch.tensor(value, dtype=torch.float32 if value.dtype.kind == "f" else None)
    return copy.clone(memory_format=order if copy.ndim == 4 else torch.contiguous_format)


def mirror(value, tensors):
    """A Layer as a Twin, and its Parameters as they are in `tensors`."""
    if isinstance(value, list | tuple):
        return [mirror(item, tensors) for item in value]
    if hasattr(value, "named_params"):
        return Twin(value, tensors)
    return value if isinstance(value, int | float) else tensors.get(id(value))


class Twin:
    """It has a Layer's attributes, and calls the function of FORWARD that is named for the Layer's class."""

    def __init__(self, layer, tensors):
        vars(self).update({name: mirror(member, tensors) for name, member in vars(layer).items()})
        self.kind, self.is_fixed = type(layer).__name__, getattr(layer, "is_fixed", None)

    def __call__(self, x):
        return FORWARD[self.kind](self, x)


def rectified(layers, x):
    for layer in layers:
        x = layer(x).relu_()
    return x


def pooled(stages, x):
    for stage in stages:
        x = T.max_pool2d(rectified(stage, x), 2)
    return x


def vgg_stages(net):
    return [[conv for name, conv in vars(net).items() if name.startswith(f"conv{stage}_")] for stage in range(1, 6)]


def batch_norm(norm, x):
    training = torch.is_grad_enabled() and not norm.is_fixed
    return T.batch_norm(x, norm.avg_mean, norm.avg_var, norm.gamma, norm.beta, training, 1 - norm.decay, norm.eps)


def block(net, x):
    return net.convs[-1](rectified(net.convs[:-1], x)).add_(net.shortcut(x) if net.shortcut else x).relu_()


def resnet(net, x):
    x, maps = T.max_pool2d(net.stem(x), 3, 2, 1).relu_(), []
    for group in net.groups:
        for layer in group:
            x = layer(x)
        maps.append(x)
    return maps[1:]


def neck(net, maps):
    fine, middle, coarse = (lateral(x) for lateral, x in zip(net.laterals, maps))
    x = fine + T.interpolate(middle + T.interpolate(coarse, scale_factor=2), scale_factor=2)
    return rectified(net.outputs, x)


FORWARD = {
    "Linear": lambda layer, x: torch.addmm(layer.b, x, layer.W),
    "Conv2d": lambda layer, x: T.conv2d(x, layer.W, layer.b, *layer.window[1:]),
    "BatchNorm": batch_norm,
    "ConvNorm": lambda layer, x: layer.norm(layer.conv(x)),
    "Block": block,
    "ResNet18": resnet,
    "Center": lambda net, x: net.head(neck(net.neck, net.backbone(x))),
    "Grid": lambda net, x: net.head(net.hidden(pooled(vgg_stages(net.backbone), x)).relu_()),
    "Stack": lambda net, x: pooled(net.stages, x),
    "Dense": lambda net, x: net.layers[-1](rectified(net.layers[:-1], x)),
}


def squared_error(y, target):
    return T.mse_loss(y, target, reduction="sum") / len(y)


def cross_entropy(logits, target, weight=None):
    return T.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum") / len(logits)


def focal_loss(logits, target, weight=None):
    losses = T.binary_cross_entropy_with_logits(logits, target, weight, reduction="none")
    return (losses * (logits.sigmoid() - target).square()).sum() / len(logits)


def grid_loss(y, target, objectness_weight):
    box = squared_error(y[:, 1:].sigmoid() * target[:, :1], target[:, 1:])
    return objectness_weight * cross_entropy(y[:, 0], target[:, 0]) + box


def center_loss(y, counted, centres, positives, stride, longest, box_weight, score_weight):
    image, cell, truth, label, share, boost, fade = positives
    cells = y.flatten(2).transpose(1, 2)
    distances = (cells[image, cell, :4].clamp(max=longest).exp() - 1) * stride
    low, high, true_low, true_high = centres - distances[:, :2], centres + distances[:, 2:], truth[:, :2], truth[:, 2:]
    shared = area(low.maximum(true_low), high.minimum(true_high))
    hull = area(low.minimum(true_low), high.maximum(true_high)) + 1e-6
    union = area(low, high) + area(true_low, true_high) - shared + 1e-6
    iou, logits = shared / union, cells[..., 4:]
    target, weight = torch.zeros_like(logits), counted * torch.ones_like(logits)
    target[image, cell, label], weight[image, cell, label] = iou.detach() * fade, boost
    box = ((1 - iou + (hull - union) / hull) * share).sum()
    return box_weight * box + score_weight * len(y) * focal_loss(logits, target, weight)


def area(low, high):
    width, height = (high - low).relu().unbind(1)
    return width * height


LOSSES = {"Grid": grid_loss, "Center": center_loss, "Stack": squared_error, "Dense": T.cross_entropy}
OPTIMIZERS = {
    "SGD": lambda ours: (torch.optim.SGD, {}),
    "MomentumSGD": lambda ours: (torch.optim.SGD, {"momentum": ours.momentum}),
    "AdaGrad": lambda ours: (torch.optim.Adagrad, {"eps": ours.eps}),
    "Adam": lambda ours: (torch.optim.Adam, {"betas": (ours.beta1, ours.beta2), "eps": ours.eps}),
    "AdamW": lambda ours: (torch.optim.AdamW, OPTIMIZERS["Adam"](ours)[1] | {"weight_decay": ours.weight_decay}),
}


def copy_params(model, order=torch.channels_last):
    """Tensors by the id of their Parameter. A norm's running statistics are Parameters, but get no gradient."""
    return {
        id(param): tensor(param.data, order).requires_grad_(param.requires_grad and "avg_" not in name)
        for name, param in model.named_params().items()
    }


def copy_optimizer(ours, tensors):
    by_rate = defaultdict(list)
    for param in ours.target.params():
        if tensors[id(param)].requires_grad:
            by_rate[ours.lr * ours.lr_factors.get(param, 1)].append(tensors[id(param)])
    kind, options = OPTIMIZERS[type(ours).__name__](ours)
    return kind([{"params": params, "lr": lr} for lr, params in by_rate.items()], fused=True, **options)


class Peer:
    """The twin of a `workloads.Work`."""

    def __init__(self, work, bfloat16=False, order=torch.channels_last):
        tensors, self.order = copy_params(work.model, order), order
        self.model, self.bfloat16 = mirror(work.model, tensors), bfloat16
        self.trained = [param for param in tensors.values() if param.requires_grad]
        self.optimizer = work.optimizer and copy_optimizer(work.optimizer, tensors)
        self.max_norms = [hook.max_norm for hook in work.optimizer.hooks] if work.optimizer else []
        self.feed(work.x, work.targets)

    def feed(self, x, targets):
        self.x, self.targets = tensor(x, self.order), [tensor(target, self.order) for target in targets]

    def forward(self):
        if not self.bfloat16:
            return self.model(self.x)
        with torch.autocast("cpu", torch.bfloat16):
            return self.model(self.x).float()

    def __call__(self):
        if self.optimizer is None:
            with torch.inference_mode():
                return self.forward()
        loss = self.backpropagate()
        for max_norm in self.max_norms:
            torch.nn.utils.clip_grad_norm_(self.trained, max_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def backpropagate(self):
        loss = LOSSES[self.model.kind](self.forward(), *self.targets)
        loss.backward()
        return loss.detach()
