from typing import Iterator

from ...other_packages import patched
from ..repair import Repair


@Repair("mmcv>=2.2,<2.4", on=("mmdet", "mmdet3d"), target="mmcv", with_ops=True)
def pass_version_check() -> Iterator[None]:
    """Lets mmdet and mmdet3d import, which assert an mmcv before 2.2 but run on this one."""
    import mmcv

    with patched(mmcv, "__version__", "2.1.0"):
        yield
