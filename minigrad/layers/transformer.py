"""The parts of a transformer (Vaswani et al., 2017). They work on tokens (N, L, D): L vectors of D features each."""

import numpy as np

import minigrad.functions as F
from minigrad.core import Operand, Variable
from minigrad.layers.base import Layer
from minigrad.layers.weighted import Linear
from minigrad.parameter import Parameter


class LayerNorm(Layer):
    """Gives each token's features a mean of 0 and a variance of 1, and then a learned scale and shift."""

    def __init__(self, features: int, eps: float = 1e-5) -> None:
        self.gamma = Parameter(np.ones(features, np.float32), "gamma")
        self.beta = Parameter(np.zeros(features, np.float32), "beta")
        self.eps = eps

    def forward(self, x: Operand) -> Variable:
        return F.layer_norm(x, self.gamma, self.beta, self.eps)


class MultiHeadAttention(Layer):
    """Attention done `heads` times side by side, each on its own share of the projected features.

    A query (N, L, D), a key and a value (N, S, D) give (N, L, D). The mask is `F.attention`'s, for (N, heads, L, S).
    """

    def __init__(self, features: int, heads: int, rng: np.random.Generator | None = None) -> None:
        if heads < 1 or features % heads:
            raise ValueError(f"{features} features cannot be shared equally among {heads} heads")
        self.query, self.key, self.value, self.out = (Linear(features, rng=rng) for _ in range(4))
        self.features, self.heads = features, heads

    def forward(self, query: Operand, key: Operand, value: Operand, mask: Operand | None = None) -> Variable:
        q, k, v = map(self.split_heads, (self.query(query), self.key(key), self.value(value)))
        y = F.attention(q, k, v, mask).transpose(0, 2, 1, 3)
        return self.out(y.reshape(*y.shape[:2], self.features))

    def split_heads(self, x: Variable) -> Variable:
        """(N, L, D) to (N, heads, L, D / heads)."""
        if x.ndim != 3:
            raise ValueError(f"MultiHeadAttention needs tokens (N, L, D), not {x.ndim} axes")
        return x.reshape(*x.shape[:2], self.heads, self.features // self.heads).transpose(0, 2, 1, 3)
