import re

import numpy as np

from minigrad import as_variable, backend


def relative_error(ours, truth):
    """The L2 norm of the difference, over that of the truth."""
    ours, truth = (backend.to_cpu(as_variable(x).data).astype(np.float64) for x in (ours, truth))
    assert ours.shape == truth.shape
    return np.linalg.norm(ours - truth) / max(np.linalg.norm(truth), 1e-30)


def snippets(page, language):
    """The fenced blocks of a Markdown file that are marked with this language. It may be a pattern."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [code for mark, code in blocks if re.fullmatch(language, mark)]
