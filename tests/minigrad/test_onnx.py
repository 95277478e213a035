"""Each rule gives in ONNX Runtime what its op gives, also for another batch size than the traced one."""

import numpy as np
import pytest

import minigrad.functions as F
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
