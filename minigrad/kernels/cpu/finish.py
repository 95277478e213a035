"""The cheap steps that follow a convolution, done to each part of its output while that is still in the cache."""

from typing import Any, NamedTuple

import numpy as np


class Finish(NamedTuple):
    """y · scale + shift + plus, and then ReLU. `plus` is (H, W, N, K) as y is, and the two vectors are (K,)."""

    scale: np.ndarray | None = None
    shift: np.ndarray | None = None
    plus: np.ndarray | None = None
    relu: bool = False

    def apply(self, y: np.ndarray, region: Any) -> None:
        part = y[region]
        if self.scale is not None:
            part *= self.scale
        if self.shift is not None:
            part += self.shift
        if self.plus is not None:
            part += self.plus[region]
        if self.relu:
            part.clip(0, np.inf, out=part)


NOTHING = Finish()
