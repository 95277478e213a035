"""Our networks written again in PyTorch, straight from the published weights and their names."""

import torch
import torch.nn.functional as T
from safetensors.torch import load_file
from torch import nn

from minigrad.pretrained import download


def published(repository):
    return load_file(download(repository))


def vgg16_features(weights=None):
    layers, channels = [], 3
    for stage in ((64, 64), (128, 128), (256,) * 3, (512,) * 3, (512,) * 3):
        for width in stage:
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            channels = width
        layers.append(nn.MaxPool2d(2))
    features = nn.Sequential(*layers)
    if weights:
        features.load_state_dict({name: weights[f"features.{name}"] for name in features.state_dict()})
    return features


def vgg16_classifier(weights, x):
    for name in ("pre_logits.fc1", "pre_logits.fc2"):
        x = T.conv2d(x, weights[f"{name}.weight"], weights[f"{name}.bias"]).relu()
    return T.linear(x.flatten(1), weights["head.fc.weight"], weights["head.fc.bias"])


def resnet_maps(weights, x):
    """The outputs of layer2, layer3 and layer4."""

    def conv(x, name, norm, stride=1):
        w = weights[f"{name}.weight"]
        statistics = [weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return T.batch_norm(T.conv2d(x, w, None, stride, w.shape[-1] // 2), *statistics)

    x, maps = T.max_pool2d(conv(x, "conv1", "bn1", 2).relu(), 3, 2, 1), {}
    for block in sorted({name[:8] for name in weights if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = [1, stride, 1] if f"{block}.conv3.weight" in weights else [stride, 1]
        y = x
        for number, each in enumerate(strides, 1):
            y = conv(y.relu() if number > 1 else y, f"{block}.conv{number}", f"{block}.bn{number}", each)
        if f"{block}.downsample.0.weight" in weights:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = maps[block[:6]] = (x + y).relu()
    return list(maps.values())[1:]


def grid_loss(logits, target):
    objectness = T.binary_cross_entropy_with_logits(logits[:, 0], target[:, 0], reduction="sum")
    errors = (torch.sigmoid(logits[:, 1:]) - target[:, 1:]).square().sum(1)
    return (0.1 * objectness + errors[target[:, 0] == 1].sum()) / len(logits)
