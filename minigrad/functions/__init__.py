"""Differentiable functions, by custom imported as `F`. Each takes Variables or arrays, and gives a Variable."""

from minigrad.functions.activation import (
    dropout,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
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
    where,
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
from minigrad.functions.reduce import max, mean, min, sum, sum_to, var
from minigrad.functions.resample import resize
from minigrad.functions.roi import roi_pooling
from minigrad.functions.shape import (
    broadcast_to,
    concat,
    embed_id,
    expand_dims,
    flatten,
    get_item,
    pad,
    reshape,
    reshape_like,
    split,
    stack,
    transpose,
)
from minigrad.functions.transformer import attention, layer_norm

average = mean

__all__ = [
    "dropout", "gelu", "leaky_relu", "log_softmax", "relu", "sigmoid", "silu", "softmax", "softplus", "tanh",
    "abs", "add", "clip", "cos", "div", "exp", "log", "maximum", "minimum", "mul", "neg", "pow", "sin", "sqrt", "sub",
    "where",
    "conv2d", "deconv2d", "im2col", "col2im",
    "accuracy", "binary_cross_entropy", "mean_squared_error", "sigmoid_cross_entropy",
    "sigmoid_focal_loss", "smooth_l1_loss", "softmax_cross_entropy",
    "linear", "matmul",
    "attention", "layer_norm",
    "batch_norm", "channel_affine", "norm_as_affine",
    "cast",
    "average_pooling", "pooling", "roi_pooling", "upsample", "resize",
    "average", "max", "mean", "min", "sum", "sum_to", "var",
    "broadcast_to", "concat", "embed_id", "expand_dims", "flatten", "get_item", "reshape", "transpose",
    "pad", "reshape_like", "split", "stack",
]  # fmt: skip
