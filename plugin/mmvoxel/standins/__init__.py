"""Stand-ins for other projects' compiled ops and packages, and repairs of their libraries."""

import os
import pkgutil
import re


def target_of(module: str) -> str:
    """A module's name cannot be "torchsparse==2.1", so it is torchsparse_2_1."""
    return re.sub(r"_(\d+)_(\d+)$", r"==\1.\2", module)


def without_version(target: str) -> str:
    return target.partition("==")[0]


# From the files' names, since the records import torch, which --help must not wait for.
_named = [target_of(x.name) for x in pkgutil.iter_modules([os.path.join(__path__[0], "projects")])]
TARGETS = sorted({*_named, *map(without_version, _named)})
