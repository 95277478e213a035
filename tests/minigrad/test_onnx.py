"""Each rule gives in ONNX Runtime what its op gives, also for another batch size than the traced one."""

import numpy as np
import pytest

import minigrad.functions as F
import minigrad.layers as L
from minigrad import Function, Variable, onnx, test_mode

onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
pytest.importorskip("onnx", reason="needs the onnx extra")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


CASES = {
    "arithmetic": lambda x: (1 - x) * -x / (abs(x) + 2) + F.log(F.exp(x) + 1) ** 1.5,
    "activations": lambda x: F.relu(x) + F.leaky_relu(x, 0.3) + F.sigmoid(x) + F.softplus(x) + F.softmax(x, axis=2),
    "bounds": lambda x: F.clip(x, -0.5, 0.2) + F.maximum(x, 0.1) * F.minimum(0.3, x),
    "sums": lambda x: x.sum((1, -1)) + x.mean(1, keepdims=True)[:, 0, :, 0],
    "conv": lambda x: F.conv2d(x, normal(2, 3, 3, 2), normal(2), stride=(2, 1), pad=(1, 2), dilation=(1, 2)),
    "pool": lambda x: F.upsample(F.pooling(x - 9, (3, 2), (2, 1), (1, 0)), (2, 3)),
    "norm": lambda x: F.batch_norm(x, normal(3), normal(3) + 1, normal(3) - 1, normal(3) ** 2),
    "dense": lambda x: F.dropout(F.linear(F.flatten(x), normal(105, 4), normal(4))) @ normal(4, 2),
    "reshape": lambda x: x.transpose(0, -1, 1, 2).reshape(-1, 5).reshape(len(x), -1, 3),
    "waves": lambda x: F.sin(x) + F.cos(x) * F.tanh(x) + F.gelu(x) * F.silu(x),
    "where": lambda x: F.where(x > 0.3, x, -1) + F.where(x[:, :1] <= x, 2.0, x) + F.where(normal(7) > 0, 0, x),
    "comparisons": lambda x: F.where(x >= 0, 1.0, -1.0) * x + x * (x < 1),
    "spread": lambda x: F.var(x, (1, 3), keepdims=True) + x.max(-1, keepdims=True),
    "stack": lambda x: F.pad(F.stack(F.split(x[..., 1:], 3, -1), 1), ((0, 0), (1, 0), (0, 2), (0, 0), (3, 1))),
    "groups": lambda x: F.conv2d(F.conv2d(x, normal(6, 1, 3, 3), pad=1, groups=3), normal(4, 3, 2, 2), groups=2),
    "resize": lambda x: F.resize(F.resize(x, (8, 3)), scale=1.75, mode="bicubic"),
    "layer_norm": lambda x: F.layer_norm(x, normal(7), normal(7) + 1, eps=0.1),
    "attention": lambda x: F.attention(x, x[:, :, 1:], x[:, :, :4, :2]),
    "attention masked": lambda x: F.attention(x, x, x, x[..., :5] > 0.5) + F.attention(x, x, x, normal(5, 5)),
    "index": lambda x: F.concat([x[:, None, -1, ..., 1::2], x[..., :1, :, -3:], x[:, 0][..., None, :, 2:-2]], -1),
}


def run(function, rules=None):
    model = onnx.export(lambda x: [function(x)], normal(1, 3, 5, 7), {"x": {0: "N"}, "y": {0: "N"}}, rules)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": normal(4, 3, 5, 7)})[0]


@pytest.mark.parametrize("name", CASES)
def test_a_rule_matches_its_op(name):
    with test_mode():
        expected = CASES[name](Variable(normal(4, 3, 5, 7))).data
    np.testing.assert_allclose(run(CASES[name]), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_tokens_and_maps_may_change_their_size():
    attention, table = L.MultiHeadAttention(4, 2, np.random.default_rng(0)), normal(1, 3, 6, 6)

    def network(x):
        grid = F.conv2d(x + F.resize(table, x, mode="bicubic"), normal(4, 3, 1, 1)).transpose(0, 2, 3, 1)
        tokens = grid.reshape(len(x), -1, 4)
        return [F.reshape_like(attention(tokens, tokens, tokens), grid)]

    model = onnx.export(network, normal(1, 3, 2, 2), {"x": {0: "N", 2: "H", 3: "W"}, "y": {0: "N", 1: "H", 2: "W"}})
    x = normal(3, 3, 5, 7)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(found, network(Variable(x))[0].data, rtol=1e-4, atol=1e-5, strict=True)


class Round(Function):
    def forward(self, x):
        return x.round()


def test_an_unknown_op_needs_a_rule():
    with pytest.raises(NotImplementedError, match="Round"):
        run(lambda x: Round()(x))
    with pytest.raises(NotImplementedError, match="index"):
        run(lambda x: x[:, [0, 2]])
    rules = {"Round": lambda graph, op, x: graph.add("Round", x)}
    np.testing.assert_array_equal(run(lambda x: Round()(x), rules), normal(4, 3, 5, 7).round())
