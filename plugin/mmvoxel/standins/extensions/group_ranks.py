"""The rank of each row within its group, for DSVT's and SST's windows."""

from __future__ import annotations

from torch import Tensor

from ...ops.ragged import rank_in_group
from ..shims import Shim


def rank_within_groups(groups: Tensor, out: Tensor) -> None:
    """The original's order within a group is a race, and ours is that of the rows."""
    out.copy_(rank_in_group(groups))


SHIMS = [Shim("ingroup_inds_cuda", "ranks in groups", {"forward": rank_within_groups})]
