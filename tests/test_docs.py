import re

import pytest

from support import ROOT

pytestmark = pytest.mark.any_stack
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in _anchors(target)), (path, anchor)


@pytest.mark.filterwarnings("ignore::mmvoxel.ops.EmptySampleWarning")
@pytest.mark.parametrize(
    "page, name, columns", [("ops", "means", 5), ("layers", "bev", 38), ("sparse", "volume", 8)]
)
def test_the_examples_run(page, name, columns):
    (code,) = re.findall(
        r"```python\n(import torch.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S
    )
    names = {}
    exec(code, names)
    assert names[name].shape[-1] == columns
