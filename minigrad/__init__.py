"""minigrad: a small deep-learning framework on NumPy and CuPy. Start reading at core.py."""

from minigrad import backend, functions, layers, models, optimizers, pretrained, serializers
from minigrad.backend import DeviceError
from minigrad.config import Config, no_grad, test_mode, using_config
from minigrad.core import Function, Variable, as_variable
from minigrad.dataloader import DataLoader
from minigrad.gradient_check import GradientError, gradcheck
from minigrad.layers import Layer, Model
from minigrad.parameter import Parameter
from minigrad.serializers import WeightsError

__all__ = [
    "Variable", "Parameter", "Function", "Layer", "Model", "DataLoader", "as_variable", "gradcheck",
    "Config", "no_grad", "test_mode", "using_config",
    "DeviceError", "GradientError", "WeightsError",
    "backend", "functions", "layers", "models", "optimizers", "pretrained", "serializers",
]  # fmt: skip
