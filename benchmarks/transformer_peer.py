"""The forward passes of DINOv2 and DETR in PyTorch, on `torch_peer`'s twins of our layers. They need no download."""

import torch
import torch.nn.functional as T
from torch_peer import resnet


def dense(layer, x):
    return T.linear(x, layer.W.T, layer.b)


def norm(layer, x):
    return T.layer_norm(x, layer.gamma.shape, layer.gamma, layer.beta, layer.eps)


def attend(layer, *tokens):
    projected = map(dense, (layer.query, layer.key, layer.value), tokens)
    y = T.scaled_dot_product_attention(*[x.unflatten(2, (layer.heads, -1)).transpose(1, 2) for x in projected])
    return dense(layer.out, y.transpose(1, 2).flatten(2))


def dinov2(net, images):
    x = net.embedding.patches(images)
    x = (x + T.interpolate(net.embedding.positions, x.shape[2:], mode="bicubic")).flatten(2).transpose(1, 2)
    x = torch.cat([net.embedding.class_token.expand(len(x), -1, -1), x], 1)
    for block in net.blocks:
        y = norm(block.norm1, x)
        x = x + attend(block.attention, y, y, y)
        x = x + dense(block.fc2, T.gelu(dense(block.fc1, norm(block.norm2, x))))
    return norm(net.norm, x)


def encode(net, images, positions):
    """It is given the sine positions, which we work out at each call."""
    x = net.projection(resnet(net.backbone, images)[-1]).flatten(2).transpose(1, 2)
    for layer in net.encoder:
        placed = x + positions
        x = widen(layer, norm(layer.norms[0], x + attend(layer.self_attention, placed, placed, x)))
    return x


def decode(net, keys, values):
    """The logits and the boxes of each of the decoder's layers."""
    x, answers = torch.zeros_like(net.queries).expand(len(keys), -1, -1), []
    for layer in net.decoder:
        placed = x + net.queries
        x = norm(layer.norms[0], x + attend(layer.self_attention, placed, placed, x))
        x = widen(layer, norm(layer.norms[1], x + attend(layer.cross_attention, x + net.queries, keys, values)))
        answers.append(x)
    x, (first, second, third) = norm(net.norm, torch.stack(answers, 1)), net.box_head
    return [dense(net.class_head, x), dense(third, dense(second, dense(first, x).relu_()).relu_()).sigmoid()]


def detr(net, images, positions):
    memory = encode(net, images, positions)
    return decode(net, memory + positions, memory)[1]


def widen(layer, x):
    return norm(layer.norms[-1], x + dense(layer.narrow, dense(layer.widen, x).relu_()))
