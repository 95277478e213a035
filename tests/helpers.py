import numpy as np

from minigrad import as_variable, backend


def relative_error(ours, truth):
    """The L2 norm of the difference, over that of the truth."""
    ours, truth = (backend.to_cpu(as_variable(x).data).astype(np.float64) for x in (ours, truth))
    assert ours.shape == truth.shape
    return np.linalg.norm(ours - truth) / max(np.linalg.norm(truth), 1e-30)
