"""Layers that remember. Each call takes one time step x (N, in), and gives the new state h (N, hidden_size).

The state ties each step's graph to the last one's. Cut it with `loss.unchain_backward()` after each `backward`, and
call `reset_state()` before a new sequence.
"""

import numpy as np

import minigrad.functions as F
from minigrad.core import Operand, Variable
from minigrad.layers.base import Layer
from minigrad.layers.weighted import Linear


class RNN(Layer):
    """h = tanh(x @ Wx + h @ Wh + b) (Elman, 1990)."""

    def __init__(self, hidden_size: int, in_size: int | None = None, rng: np.random.Generator | None = None) -> None:
        self.x2h = Linear(hidden_size, in_size=in_size, rng=rng)
        self.h2h = Linear(hidden_size, nobias=True, in_size=hidden_size if in_size else None, rng=rng)
        self.reset_state()

    def reset_state(self) -> None:
        self.h: Variable | None = None

    def forward(self, x: Operand) -> Variable:
        self.h = F.tanh(self.x2h(x) if self.h is None else self.x2h(x) + self.h2h(self.h))
        return self.h


class LSTM(Layer):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997): c = f·c + i·u, and h = o·tanh(c).

    Gates from 0 to 1 say how much of the memory c to keep (f), how much of the update u to let in (i), and how much
    to let out (o). Since c changes by adding, its gradient lasts for many steps.
    """

    def __init__(self, hidden_size: int, in_size: int | None = None, rng: np.random.Generator | None = None) -> None:
        self.x2f, self.x2i, self.x2o, self.x2u = (Linear(hidden_size, in_size=in_size, rng=rng) for _ in range(4))
        self.h2f, self.h2i, self.h2o, self.h2u = (
            Linear(hidden_size, nobias=True, in_size=hidden_size, rng=rng) for _ in range(4)
        )
        self.reset_state()

    def reset_state(self) -> None:
        self.h: Variable | None = None
        self.c: Variable | None = None

    def forward(self, x: Operand) -> Variable:
        def mix(from_x: Linear, from_h: Linear) -> Variable:
            return from_x(x) if self.h is None else from_x(x) + from_h(self.h)

        f = F.sigmoid(mix(self.x2f, self.h2f))
        i = F.sigmoid(mix(self.x2i, self.h2i))
        o = F.sigmoid(mix(self.x2o, self.h2o))
        u = F.tanh(mix(self.x2u, self.h2u))
        self.c = i * u if self.c is None else f * self.c + i * u
        self.h = o * F.tanh(self.c)
        return self.h
