"""minigrad: a small deep-learning framework on NumPy and CuPy. Start reading at core.py."""

from minigrad import backend, functions, graph, layers, models, onnx, optimizers, parallel, pretrained, serializers
from minigrad.backend import DeviceError, as_array
from minigrad.config import Config, no_grad, test_mode, using_config
from minigrad.core import Function, Variable, as_variable
from minigrad.dataloader import DataLoader, Dataset, SeqDataLoader
from minigrad.functions.fusion import fuse
from minigrad.gradient_check import GradientError, gradcheck
from minigrad.layers import Layer, Model, summary
from minigrad.nans import NaNError, detect_nans
from minigrad.parameter import Parameter
from minigrad.serializers import WeightsError

__all__ = [
    "Variable", "Parameter", "Function", "Layer", "Model", "as_array", "as_variable", "fuse",
    "Dataset", "DataLoader", "SeqDataLoader",
    "gradcheck", "detect_nans", "summary",
    "Config", "no_grad", "test_mode", "using_config",
    "DeviceError", "GradientError", "NaNError", "WeightsError",
    "backend", "functions", "graph", "layers", "models", "onnx", "optimizers", "parallel", "pretrained", "serializers",
]  # fmt: skip
