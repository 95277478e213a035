"""Layers: functions that own parameters. By custom imported as `L`."""

from minigrad.layers.base import Layer, Model
from minigrad.layers.norm import BatchNorm, ConvNorm
from minigrad.layers.recurrent import LSTM, RNN
from minigrad.layers.summary import summary
from minigrad.layers.transformer import LayerNorm, MultiHeadAttention
from minigrad.layers.weighted import Conv2d, Deconv2d, EmbedID, Linear, Weighted
from minigrad.parameter import Parameter

__all__ = [
    "Layer", "Model", "Parameter",
    "Weighted", "Linear", "Conv2d", "Deconv2d", "EmbedID",
    "BatchNorm", "ConvNorm",
    "RNN", "LSTM",
    "summary",
    "LayerNorm", "MultiHeadAttention",
]  # fmt: skip
