"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "weights/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_frameworks_snippets_run_and_learn():
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs/minigrad.md").read_text(encoding="utf-8"), re.S):
        exec(snippet, names)
    assert float(names["loss"]) < 0.01


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
