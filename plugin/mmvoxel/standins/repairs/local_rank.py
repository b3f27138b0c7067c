from __future__ import annotations

import argparse
import re
import sys
from types import ModuleType
from typing import Callable, Sequence

from ..repair import Repair, wrap


@Repair("torch>=2.0", on=("argparse",))
def accept_local_rank(module: ModuleType) -> None:
    """Lets a script that knows `--local_rank` take the `--local-rank` that torch now gives it."""
    wrap(module.ArgumentParser, "parse_known_args", _respell)


def _respell(
    parse: Callable[..., object],
    parser: argparse.ArgumentParser,
    args: Sequence[str] | None = None,
    namespace: object = None,
) -> object:
    known = parser._option_string_actions
    if "--local_rank" in known and "--local-rank" not in known:
        words = sys.argv[1:] if args is None else args
        args = [re.sub(r"^--local-rank(?==\d+$)", "--local_rank", each) for each in words]
    return parse(parser, args, namespace)
