import re

import pytest

from support import ROOT

pytestmark = pytest.mark.any_stack


@pytest.mark.filterwarnings("ignore::mmvoxel.ops.EmptySampleWarning")
@pytest.mark.parametrize(
    "page, name, columns",
    [
        ("README", "voxels", 5),
        ("docs/ops", "means", 5),
        ("docs/layers", "bev", 38),
        ("docs/sparse", "volume", 8),
    ],
)
def test_the_examples_run(page, name, columns):
    (code,) = re.findall(
        r"```python\n(import torch.*?)```", (ROOT / f"{page}.md").read_text(), re.S
    )
    names = {}
    exec(code, names)
    assert names[name].shape[-1] == columns
