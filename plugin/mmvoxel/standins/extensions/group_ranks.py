"""The rank of each row within its group, for DSVT's and SST's windows."""

from __future__ import annotations

from torch import Tensor

from ..._native.launch import Call
from ...checks import check_size
from ...ops.grouping import check_rows
from ..batches import run_into
from ..shims import Shim


def rank_within_groups(groups: Tensor, out: Tensor) -> None:
    """The original's order within a group is a race, and ours is that of the rows."""
    check_size("rows", groups.numel())
    call = Call("rank_in_groups", groups.device, groups=groups)
    call.name_bad_index = lambda: check_rows("a row's group", groups, 2**24, of="groups at most")
    run_into(call, ranks=out)


SHIMS = [Shim("ingroup_inds_cuda", "ranks in groups", {"forward": rank_within_groups})]
