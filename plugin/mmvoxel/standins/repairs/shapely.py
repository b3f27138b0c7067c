"""Gives Shapely 1's behaviour to code that was written for it, and to no other code."""

from __future__ import annotations

import ast
import functools
import sys
import warnings
from types import FrameType, ModuleType
from typing import Any, Callable, Iterator

import numpy as np

from ..call_sites import names_in, nodes_at, package_of
from ..repair import Repair, restore, wrap

# These try whether a geometry is a sequence, and rely on the answer no.
_WRITTEN_FOR_2 = {"mmvoxel", "shapely", "numpy", "pandas", "geopandas", "matplotlib"}


@Repair("shapely>=2", on=("shapely.strtree",))
def query_for_geometries(module: ModuleType) -> None:
    """Has an `STRtree` give geometries, and not indices, to code that uses them as geometries."""
    members = frozenset(dir(module.BaseGeometry)) | {"exterior", "interiors", "geoms"}
    only_of_geometries = members.difference(dir(np.ndarray), dir(list))

    def search(original: Callable[..., Any], tree: Any, *args: Any, **options: Any) -> Any:
        found = original(tree, *args, **options)
        caller = sys._getframe(2)
        is_old_form = len(args) + len(options) == 1 and found is not None and np.ndim(found) < 2
        if is_old_form and _uses_geometries(nodes_at(caller), only_of_geometries):
            return list(tree.geometries[found]) if np.ndim(found) else tree.geometries[found]
        return found

    wrap(module.STRtree, "query", search)
    wrap(module.STRtree, "nearest", search)


@functools.lru_cache(maxsize=None)
def _uses_geometries(nodes: tuple[ast.AST, ...], members: frozenset[str]) -> bool:
    """Whether what this line's search finds goes on to `id(x)`, `x.area` or `a.intersects(x)`."""
    scope = [x for x in nodes if isinstance(x, (ast.Module, ast.FunctionDef))][-1]
    calls = [x for x in nodes if isinstance(x, ast.Call)]
    searches = [x for x in calls if getattr(x.func, "attr", "") in ("query", "nearest")]
    names: set[str] = set()

    def is_found(node: ast.AST) -> bool:
        if isinstance(node, ast.Subscript):
            return is_found(node.value)
        return node in searches or (isinstance(node, ast.Name) and node.id in names)

    for _ in range(2):  # for `found = tree.query(a)`, and then `for each in found`
        for node in ast.walk(scope):
            if isinstance(node, ast.Assign) and is_found(node.value):
                names |= {x.id for x in node.targets if isinstance(x, ast.Name)}
            if isinstance(node, (ast.For, ast.comprehension)) and is_found(node.iter):
                names |= names_in(node.target)
    as_geometry = as_index = False
    for node in ast.walk(scope):
        if isinstance(node, ast.Attribute) and is_found(node.value):
            as_geometry |= node.attr in members
        if isinstance(node, ast.Call) and any(map(is_found, node.args)):
            method = getattr(node.func, "attr", "")
            as_geometry |= method in members or getattr(node.func, "id", "") == "id"
            as_index |= method == "take"
        if isinstance(node, ast.Subscript):
            as_index |= is_found(getattr(node.slice, "value", node.slice))
    return as_geometry and not as_index


@Repair("shapely>=2", on=("shapely.geometry.base",))
def iterate_over_parts(base: ModuleType) -> None:
    """Lets a project loop over a multi-geometry, index it, and take its length."""

    def parts(geometry: Any, caller: FrameType, is_asked: bool = True) -> Any:
        if package_of(caller) in _WRITTEN_FOR_2 or not is_asked:
            raise TypeError(f"{type(geometry).__name__!r} object is not a sequence; use .geoms")
        return geometry.geoms

    def iterate(geometry: Any) -> Iterator[Any]:
        return iter(parts(geometry, sys._getframe(1)))

    def part(geometry: Any, index: int | slice) -> Any:
        return parts(geometry, sys._getframe(1))[index]

    def count(geometry: Any) -> int:
        # numpy asks too, from the project's frame, and would then split the geometry up.
        caller = sys._getframe(1)
        is_asked = any(getattr(node, "id", "") == "len" for node in nodes_at(caller))
        return len(parts(geometry, caller, is_asked))

    multi = base.BaseMultipartGeometry
    multi.__iter__, multi.__getitem__, multi.__len__ = iterate, part, count


@Repair("shapely>=2", on=("shapely.geometry",))
def assign_coordinates(geometry: ModuleType) -> None:
    """Lets a project assign to a line's `coords`, as map converters do to turn a ring round."""

    def assign(line: Any, coordinates: object) -> None:
        geometry.base.shapely.destroy_prepared(line)  # which would go on describing the old line
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # it takes this for a pickle of Shapely 1
            line.__setstate__(type(line)(coordinates).wkb)

    geometry.LineString.coords = geometry.LineString.coords.setter(assign)


@Repair("shapely>=2.1", on=("shapely.ops",))
def restore_cascaded_union(ops: ModuleType) -> None:
    """Restores `cascaded_union`, the old name of `unary_union`."""
    restore(ops, cascaded_union=ops.unary_union)
