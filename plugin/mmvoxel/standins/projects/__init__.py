"""A `PROJECT` in each file. The file's name is its target, as `replace_ops` takes it."""

from __future__ import annotations

from .. import target_of
from ..import_hooks import modules_in
from ..project import Project

_found = {target_of(name): module.PROJECT for name, module in modules_in(__name__).items()}
# A project comes after those that it builds on.
PROJECTS: dict[str, Project] = dict(sorted(_found.items(), key=lambda x: len(x[1].builds_on)))
