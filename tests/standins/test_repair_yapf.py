import pytest

from support import python

# As in mmcv 1.x, which copies the name. `train` has imported that before it repairs anything.
SCRIPT = """
{first}
from mmvoxel.standins.replacement import replace_and_repair
replace_and_repair("torch_scatter")
{later}
print(FormatCode("a=dict( b=1 )", style_config=dict(based_on_style="pep8"), verify=True))
"""


@pytest.mark.needs("yapf")
@pytest.mark.any_stack
@pytest.mark.slow
@pytest.mark.parametrize("when", ["first", "later"])
def test_a_config_is_formatted_as_mmcv_asks(when):
    imports = {"first": "", "later": "", when: "from yapf.yapflib.yapf_api import FormatCode"}
    assert "('a = dict(b=1)\\n', True)" in python("-c", SCRIPT.format(**imports))
