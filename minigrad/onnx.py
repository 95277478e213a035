"""A model as an ONNX file, which other programs can run. It needs the `onnx` package.

The model runs once while each op is recorded. Then the record is walked from the input to the outputs, and a rule
turns each op into ONNX's own. Whatever does not depend on the input, such as a filter with its batch norm folded in,
has been computed already, and is stored as a constant. So is anything that was computed without minigrad's ops.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.config import no_grad, test_mode, using_config
from minigrad.core import Variable

OPSET, IR_VERSION = 17, 8  # those of 2022, which old runtimes read too
Rule = Callable[..., str]  # (graph, op, *inputs) to the name of the result


class Graph:
    """ONNX nodes in the making. Each value has a name, by which later nodes refer to it."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.names: dict[int, str] = {}  # of the arrays that depend on the input, by their ids

    def add(self, kind: str, *inputs: Any, result: str | None = None, **attributes: Any) -> str:
        """Add a node, and return its result's name. An input is a name, a Variable, or a constant."""
        from onnx import helper

        result = result or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, [self.name(x) for x in inputs], [result], **attributes))
        return result

    def name(self, value: Any) -> str:
        from onnx import numpy_helper

        if isinstance(value, str):
            return value
        array = value.data if isinstance(value, Variable) else value
        if id(array) in self.names:
            return self.names[id(array)]
        self.constants.append(numpy_helper.from_array(backend.to_cpu(array), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def export(
    function: Callable[[Variable], Sequence[Variable]],
    example: Any,
    free_axes: Mapping[str, Mapping[int, str]],
    rules: Mapping[str, Rule] | None = None,
) -> Any:
    """`function`, in test mode, as an `onnx.ModelProto`. `rules` are for ops of your own, by their classes' names.

    `free_axes` names the input and then each output, with those of its axes whose length may vary: {"x": {0: "N"}, …}.
    """
    from onnx import helper

    x, steps = Variable(example, requires_grad=False), list[tuple[Any, ...]]()
    with no_grad(), test_mode(), using_config("watch", lambda *step: steps.append(step)):
        results = function(x)

    graph, known, (first, *others) = Graph(), {**RULES, **(rules or {})}, free_axes
    graph.names[id(x.data)] = first
    for op, inputs, outputs in steps:
        if any(id(value.data) in graph.names for value in inputs):
            if (kind := type(op).__name__) not in known:
                raise NotImplementedError(f"there is no rule that turns {kind} into ONNX")
            graph.names[id(outputs[0].data)] = known[kind](graph, op, *inputs)
    for name, y in zip(others, results, strict=True):
        graph.add("Identity", y, result=name)

    ends = []
    for (name, free), value in zip(free_axes.items(), [x, *results]):
        shape = [free.get(axis, length) for axis, length in enumerate(value.shape)]
        ends.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape))
    whole = helper.make_graph(graph.nodes, "model", ends[:1], ends[1:], graph.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=IR_VERSION, producer_name="minigrad")


def _as(kind: str) -> Rule:
    """The rule for an op that ONNX has too, with the same inputs."""
    return lambda graph, op, *inputs: graph.add(kind, *inputs)


def _window(window: Any) -> dict[str, Any]:
    return {"kernel_shape": window.size, "strides": window.stride, "pads": window.pad * 2, "dilations": window.dilation}


def _upsample(graph: Graph, op: Any, x: Variable) -> str:
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return graph.add("Resize", x, "", np.array([1, 1, *op.window.size], np.float32), **nearest)


def _channel_affine(graph: Graph, op: Any, x: Variable, *scale_and_shift: Variable) -> str:
    scale, shift = (graph.add("Reshape", value, [-1] + [1] * (x.ndim - 2)) for value in scale_and_shift)
    return graph.add("Add", graph.add("Mul", x, scale), shift)


def _matmul(graph: Graph, op: Any, a: Variable, b: Variable, *bias: Variable) -> str:
    product = graph.add("MatMul", a, b)
    return graph.add("Add", product, *bias) if bias else product


def _reshape(graph: Graph, op: Any, x: Variable, *like: Variable) -> str:
    """Leading axes that keep their lengths may vary, or else the first: to ONNX, 0 is "as it was" and -1 "the rest"."""
    if like:
        return graph.add("Reshape", x, graph.add("Shape", *like))
    shape = x.data.reshape(op.shape).shape
    if shape[:1] != x.shape[:1]:
        return graph.add("Reshape", x, [-1, *shape[1:]])
    kept = 1 + len(list(takewhile(bool, map(operator.eq, op.shape[1:], x.shape[1:]))))
    return graph.add("Reshape", x, [0] * kept + list(op.shape[kept:]))


def _resize(graph: Graph, op: Any, x: Variable, *like: Variable) -> str:
    mode = op.mode.removeprefix("bi")
    if op.scale:
        return graph.add("Resize", x, "", np.array([1, 1, op.scale, op.scale], np.float32), mode=mode)
    size = graph.add("Shape", *like, start=2) if like else op.size
    return graph.add("Resize", x, "", "", graph.add("Concat", graph.add("Shape", x, end=2), size, axis=0), mode=mode)


def _gelu(graph: Graph, op: Any, x: Variable) -> str:
    one, half, root = (x.dtype.type(number) for number in (1, 0.5, math.sqrt(2)))
    erf = graph.add("Erf", graph.add("Div", x, root))
    return graph.add("Mul", graph.add("Mul", x, graph.add("Add", erf, one)), half)


def _attention(graph: Graph, op: Any, q: Variable, k: Variable, v: Variable, *bias: Variable) -> str:
    keys = graph.add("Transpose", k, perm=[*range(k.ndim - 2), k.ndim - 1, k.ndim - 2])
    scores = graph.add("MatMul", graph.add("Div", q, q.dtype.type(math.sqrt(q.shape[-1]))), keys)
    return graph.add("MatMul", graph.add("Softmax", graph.add("Add", scores, *bias) if bias else scores, axis=-1), v)


def _get_item(graph: Graph, op: Any, x: Variable) -> str:
    """One node for each part of the index, from the last to the first, so that the earlier axes keep their numbers."""
    y, axis = graph.name(x), x.ndim
    used = sum(part is not None and part is not Ellipsis for part in op.index)
    for part in reversed(op.index if any(part is Ellipsis for part in op.index) else [*op.index, ...]):
        axis -= x.ndim - used if part is Ellipsis else part is not None
        if part is None:
            y = graph.add("Unsqueeze", y, [axis])
        elif isinstance(part, int):
            y = graph.add("Gather", y, np.array(part), axis=axis)
        elif isinstance(part, slice) and (part.step or 1) > 0:
            bounds = [part.start or 0], [2**62 if part.stop is None else part.stop], [axis], [part.step or 1]
            y = y if part == slice(None) else graph.add("Slice", y, *bounds)
        elif part is not Ellipsis:
            raise NotImplementedError("only an index of integers, None and forward slices can be turned into ONNX")
    return y


RELATIONS = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
RULES: dict[str, Rule] = {
    **{kind: _as(kind) for kind in ("Add", "Sub", "Mul", "Div", "Neg", "Exp", "Log", "Abs", "Sigmoid", "Softplus")},
    **{kind: _as(kind) for kind in ("Sin", "Cos", "Tanh", "Where")},
    "ReLU": _as("Relu"),
    "LeakyReLU": lambda graph, op, x: graph.add("LeakyRelu", x, alpha=op.slope),
    "Softmax": lambda graph, op, x: graph.add("Softmax", x, axis=op.axis),
    "Pow": lambda graph, op, x: graph.add("Pow", x, x.dtype.type(op.c)),
    "Clip": lambda graph, op, x: graph.add("Clip", x, x.dtype.type(op.low), x.dtype.type(op.high)),
    "Extreme": lambda graph, op, a, b: graph.add("Max" if op.largest else "Min", a, b),
    "Compare": lambda graph, op, a, b: graph.add(RELATIONS[op.relation.__name__], a, b),
    "Cast": lambda graph, op, x: graph.add("CastLike", x, np.zeros((), op.dtype)),
    "Sum": lambda graph, op, x: graph.add("ReduceSum", x, list(op.axes), keepdims=int(op.keepdims)),
    "Max": lambda graph, op, x: graph.add("ReduceMax", x, axes=op.axes, keepdims=int(op.keepdims)),
    "Pad": lambda graph, op, x: graph.add("Pad", x, np.ravel(op.widths, order="F")),
    "Concat": lambda graph, op, *xs: graph.add("Concat", *xs, axis=op.axis),
    "Transpose": lambda graph, op, x: graph.add("Transpose", x, perm=[axis % x.ndim for axis in op.axes]),
    "Conv2d": lambda graph, op, *inputs: graph.add("Conv", *inputs, group=op.groups, **_window(op.window)),
    "MaxPool": lambda graph, op, x: graph.add("MaxPool", x, **_window(op.window)),
    "Upsample": _upsample,
    "ChannelAffine": _channel_affine,
    "LayerNorm": lambda graph, op, *inputs: graph.add("LayerNormalization", *inputs, epsilon=op.eps),
    "Resize": _resize,
    "GELU": _gelu,
    "Attention": _attention,
    "MatMul": _matmul,
    "Reshape": _reshape,
    "GetItem": _get_item,
}
