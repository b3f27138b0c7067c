"""The switches of `spconv.constants` that projects set."""

from __future__ import annotations

import contextlib
import sys

from ....ops import convolution
from ....other_packages import patched

DEFAULTS = {
    "SPCONV_ALLOW_TF32": None,  # until it is set, torch's switch decides
    # Our rows are always sorted, which satisfies either value.
    "SPCONV_USE_DIRECT_TABLE": True,
    "SPCONV_DO_SORT": True,
}


class FollowingTF32(contextlib.ExitStack):
    """Within it, sparse convolutions round to TF32 as `SPCONV_ALLOW_TF32` says."""

    def __enter__(self) -> None:  # type: ignore[override]
        by_torch = convolution.allows_tf32

        def allows_tf32() -> bool:
            spconv = sys.modules.get("spconv")
            asked = spconv.constants.SPCONV_ALLOW_TF32 if spconv else None
            return by_torch() if asked is None else bool(asked)

        self.enter_context(patched(convolution, "allows_tf32", allows_tf32))
