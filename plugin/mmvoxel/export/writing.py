"""Writes a model as an ONNX file, if onnxruntime gives the eager model's results from it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import logging
import warnings
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator, Optional, Sequence

import numpy as np
import torch
from torch import nn

from ..data.recordings.frames import Frames
from ..detection.box_task import BoxTask
from ..errors import ExportError, InputError, MissingPackageError, OutputError
from ..io.files import check_replaceable, replacing
from ..layers.branch_file import MAGIC, branch_file
from ..layers.static_branch import StaticBranch
from ..maps.task import MapTask
from ..progress import say
from ..task import Task
from .caps import caps_of, describe_dropped, within_max_voxels
from .exportable import Case, Exportable
from .pillars import FEATURES, PillarEncoder

OPSET = 18  # the first whose ScatterElements takes a minimum
IR_VERSION = 8  # that opset's own. torch writes 10, which onnxruntime 1.17 refuses.
LEAST_TORCH = (2, 9)
MAX_OWN_FRAMES = 4  # of each folder or index
BRANCH_SUFFIX = ".branch"
_ONNX_START = b"\x08"  # protobuf's tag of the first field, ir_version
MapOf = Callable[[np.ndarray], Optional[np.ndarray]]  # None if the cloud overflows the branch


def check_can_export(out: Path, is_split: bool) -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < LEAST_TORCH:
        raise MissingPackageError(
            f"exporting needs torch 2.9 or later, but this is {torch.__version__}; run it in an "
            "environment with a current torch, which reads the same config and checkpoint"
        )
    if out.is_dir():
        raise InputError(f"--out is the folder {out}; name a file, such as {out / 'model.onnx'}")
    if is_split and out.suffix == BRANCH_SUFFIX:
        raise InputError(f"--out is {out}, which is the branch's own name; end it in .onnx")
    check_replaceable(out, _ONNX_START, "choose another --out")
    if out.is_file() and out.stat().st_size and b"point_cloud_range" not in out.read_bytes():
        raise OutputError(f"{out} is there, and mmvoxel did not write it; choose another --out")
    if is_split:
        check_replaceable(out.with_suffix(BRANCH_SUFFIX), MAGIC, "choose another --out")
    import onnxruntime  # noqa: F401  (better to miss them now than after the export)
    import onnxscript  # noqa: F401


def exportable(task: Task, checkpoint: str, is_split: bool, cameras: int | None) -> Exportable:
    """Each kind is imported here, as one needs the `maps` extra and the other mmdet3d."""
    if isinstance(task, MapTask):
        from .maps import ExportableMap

        return ExportableMap(task, checkpoint, is_split, cameras)
    if cameras:
        raise InputError("--cameras is for --split and a model that has cameras; leave it out")
    from .detectors import ExportableBoxModel, ExportableDetector

    kind = ExportableBoxModel if isinstance(task, BoxTask) else ExportableDetector
    return kind(task, checkpoint, is_split)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about torch's own code, and the comparison judges the result."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _to_onnx(
    module: nn.Module, example: dict[str, np.ndarray], outputs: Sequence[str], varying: Any
) -> Any:
    program = torch.onnx.export(
        module,
        kwargs={name: torch.from_numpy(array) for name, array in example.items()},
        input_names=list(example),
        output_names=outputs,
        dynamic_shapes=varying,
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program
    onnx_model = program.model_proto
    onnx_model.ir_version = IR_VERSION
    return onnx_model


def _clear_stack_traces(graph: Any) -> None:
    """They have the paths of the machine that exported."""
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        part.ClearField("metadata_props")
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.HasField("g"):
            _clear_stack_traces(attribute.g)


def _require_fixed_shapes(graph: Any) -> None:
    for value in (*graph.value_info, *graph.output):
        if any(size.dim_param for size in value.type.tensor_type.shape.dim):
            raise ExportError(
                f"the size of the model's {value.name} depends on its data, so nothing was "
                "written; change the module of your own that makes it, or leave --split out"
            )


def _branch_map(model: Exportable, branch: StaticBranch, points: np.ndarray) -> np.ndarray | None:
    """The model has `max_voxels` too, which is no overflow."""
    bev, overflowed = branch([torch.from_numpy(points)])
    if overflowed:
        _, overflowed = branch([within_max_voxels(model, points)])
    return None if overflowed else bev.numpy()


def _split_inputs(model: Exportable, case: Case, branch: MapOf) -> dict[str, Any] | None:
    inputs = model.inputs(case)
    bev = branch(inputs.pop("points"))
    return None if bev is None else {model.map_name: bev, **inputs}


def _cases(
    model: Exportable, sources: Sequence[Frames], branch: MapOf | None
) -> list[tuple[Case, dict[str, np.ndarray]]]:
    """Each with its inputs. A made-up cloud is thinned until it fits the branch."""
    made_up = model.made_up_cases()
    own = [
        model.own_case(frames, sample)
        for frames in sources
        for sample in itertools.islice(frames.samples, MAX_OWN_FRAMES)
    ]
    own = [case._replace(remarks=describe_dropped(model, case.points)) for case in own]
    found = []
    for at, case in enumerate([*made_up, *own]):
        inputs = _split_inputs(model, case, branch) if branch else model.inputs(case)
        while branch and not inputs and at < len(made_up):
            name = f"{case.name.rpartition(', thinned')[0] or case.name}, thinned"
            case = case._replace(name=name, points=case.points[1::2])
            inputs = _split_inputs(model, case, branch)
        if not inputs:
            raise InputError(
                f"{case.name}, of {len(case.points):,} points, overflows the branch; raise "
                "--max-points or --max-rows"
            )
        found.append((case, inputs))
    return found


def _session(onnx_model: Any) -> Any:
    import onnxruntime

    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(onnx_model.SerializeToString(), providers=providers)


def _as_bytes(onnx_model: Any, facts: dict[str, Any]) -> bytes:
    import onnx

    _clear_stack_traces(onnx_model.graph)
    onnx.helper.set_model_props(onnx_model, {key: json.dumps(facts[key]) for key in facts})
    onnx.checker.check_model(onnx_model)
    return onnx_model.SerializeToString()


def _pillar_file(pillars: PillarEncoder, facts: dict[str, Any]) -> tuple[bytes, MapOf]:
    example = {"input_features": np.zeros((5, 7, FEATURES), np.float32)}
    varying = {"input_features": {0: "num_voxels", 1: "num_max_points"}}
    with torch.no_grad(), _quiet():
        onnx_model = _to_onnx(pillars, example, ["pillar_features"], varying)
    run = _session(onnx_model).run
    map_of = functools.partial(pillars.map_of, lambda x: run(None, {"input_features": x})[0])
    return _as_bytes(onnx_model, facts), _quiet()(map_of)  # a made-up cloud is empty


def export(
    model: Exportable, out: Path, sources: Sequence[Frames], capacities: dict[str, Any] | None
) -> None:
    """With `capacities`, which are arguments of `StaticBranch`, the model is split."""
    is_split, facts = capacities is not None, {**model.facts, **caps_of(model)}
    first_part, map_of = {}, None
    if model.pillars:
        path = out.with_name(f"{out.stem}_encoder{out.suffix}")
        check_can_export(path, is_split=False)
        content, map_of = _pillar_file(model.pillars, facts)
        first_part[path] = content, "input_features"
    elif capacities is not None and model.branch:
        content = branch_file(model.branch, **capacities, intensity_scale=model.intensity_scale)
        facts["branch_crc32"] = zlib.crc32(content)
        map_of = functools.partial(_branch_map, model, StaticBranch.load(content))
        first_part[out.with_suffix(BRANCH_SUFFIX)] = content, "points"
    (_, example), *cases = _cases(model, sources, map_of)
    say("Exporting." if is_split else "Exporting, which takes minutes for a large sparse model.")
    varying = {name: {0: "points" if name == "points" else "cameras"} for name in example}
    with torch.no_grad(), _quiet():
        onnx_model = _to_onnx(
            model.module, example, model.output_names, None if is_split else varying
        )
        if is_split:
            _require_fixed_shapes(onnx_model.graph)
        session = _session(onnx_model)
        for case, inputs in cases:
            holds, account = model.compare(case, session.run(None, inputs))
            if not holds:
                raise ExportError(
                    "onnxruntime does not give the eager model's results, so nothing was written. "
                    f"{case.name}: {account}. A module of your own that branches on its data, or "
                    "overrides `predict`, can cause this."
                )
            say("\n  ".join([f"{case.name}: {account}", *case.remarks]))
    del onnx_model.graph.output[len(model.output_names) :]
    files = {out: (_as_bytes(onnx_model, facts), ", ".join(example)), **first_part}
    with contextlib.ExitStack() as together:  # so that a full disk leaves an older pair whole
        for path, (content, _) in files.items():
            together.enter_context(replacing(path)).write_bytes(content)
    for path, (content, taken) in files.items():
        say(f"Wrote {path}: {len(content) / 1e6:.1f} MB, which takes {taken}.")
    if "autoware" in facts:
        lines = (f"  {name}: {json.dumps(value)}" for name, value in facts["autoware"].items())
        say("\n".join(["Give Autoware's lidar_centerpoint these model_params:", *lines]))
