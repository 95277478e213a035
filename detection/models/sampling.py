"""Which priors a step learns from. Nearly all are background, and would drown out the objects if all were used."""

import numpy as np

from detection.models.matching import BACKGROUND


def sample(matches: np.ndarray, count: int, share: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Random indices of positives and of negatives: at most `count` in all, and at most a `share` of that positive."""
    positives = rng.permutation(np.flatnonzero(matches >= 0))[: int(count * share)]
    return positives, rng.permutation(np.flatnonzero(matches == BACKGROUND))[: count - len(positives)]


def hard_negatives(matches: np.ndarray, losses: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` background priors with the highest losses, or of all if there are fewer."""
    negatives = np.flatnonzero(matches == BACKGROUND)
    return negatives[np.argsort(-losses[negatives], kind="stable")[:count]]
