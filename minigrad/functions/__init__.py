"""Differentiable functions, by custom imported as `F`. Each takes Variables or arrays, and gives a Variable."""

from minigrad.functions.activation import dropout, leaky_relu, log_softmax, relu, sigmoid, softmax, softplus, tanh
from minigrad.functions.arithmetic import (
    abs,
    add,
    clip,
    cos,
    div,
    exp,
    log,
    maximum,
    minimum,
    mul,
    neg,
    pow,
    sin,
    sqrt,
    sub,
)
from minigrad.functions.columns import col2im, im2col
from minigrad.functions.conv import conv2d, deconv2d
from minigrad.functions.dtypes import cast
from minigrad.functions.loss import (
    accuracy,
    binary_cross_entropy,
    mean_squared_error,
    sigmoid_cross_entropy,
    sigmoid_focal_loss,
    smooth_l1_loss,
    softmax_cross_entropy,
)
from minigrad.functions.matrix import linear, matmul
from minigrad.functions.norm import batch_norm, channel_affine, norm_as_affine
from minigrad.functions.pool import average_pooling, pooling, upsample
from minigrad.functions.reduce import max, mean, min, sum, sum_to
from minigrad.functions.roi import roi_pooling
from minigrad.functions.shape import broadcast_to, concat, embed_id, expand_dims, flatten, get_item, reshape, transpose

average = mean

__all__ = [
    "dropout", "leaky_relu", "log_softmax", "relu", "sigmoid", "softmax", "softplus", "tanh",
    "abs", "add", "clip", "cos", "div", "exp", "log", "maximum", "minimum", "mul", "neg", "pow", "sin", "sqrt", "sub",
    "conv2d", "deconv2d", "im2col", "col2im",
    "accuracy", "binary_cross_entropy", "mean_squared_error", "sigmoid_cross_entropy",
    "sigmoid_focal_loss", "smooth_l1_loss", "softmax_cross_entropy",
    "linear", "matmul",
    "batch_norm", "channel_affine", "norm_as_affine",
    "cast",
    "average_pooling", "pooling", "roi_pooling", "upsample",
    "average", "max", "mean", "min", "sum", "sum_to",
    "broadcast_to", "concat", "embed_id", "expand_dims", "flatten", "get_item", "reshape", "transpose",
]  # fmt: skip
