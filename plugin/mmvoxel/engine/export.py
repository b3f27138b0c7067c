"""Writes a map model as one ONNX file, if onnxruntime gives the eager model's results from it."""

from __future__ import annotations

import contextlib
import json
import logging
import warnings
from pathlib import Path
from typing import Any, Iterable, Iterator

import torch

from ..errors import InputError, MissingPackageError
from ..io.files import check_replaceable, replacing
from ..maps.inference import OUTPUTS, MapInference
from ..progress import say
from .export_check import Case, compare, made_up_cases
from .predict import FramePredictor

OPSET = 18  # the first whose ScatterElements takes a minimum
LEAST_TORCH = (2, 9)
_ONNX_START = b"\x08"  # protobuf's tag of the first field, ir_version


def check_can_export(out: Path) -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < LEAST_TORCH:
        raise MissingPackageError(
            f"exporting needs torch 2.9 or later, but this is {torch.__version__}; run it in an "
            "environment with a current torch, which reads the same config and checkpoint"
        )
    if out.is_dir():
        raise InputError(f"--out is the folder {out}; name a file, such as {out / 'model.onnx'}")
    check_replaceable(out, _ONNX_START, "choose another --out")
    import onnxruntime  # noqa: F401  (better to miss them now than after the export)
    import onnxscript  # noqa: F401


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


def _to_onnx(module: MapInference, example: Case) -> Any:
    names = module.input_names
    with torch.no_grad(), _quiet():
        program = torch.onnx.export(
            module,
            kwargs={name: torch.from_numpy(example.inputs[name]) for name in names},
            input_names=names,
            output_names=OUTPUTS,
            dynamic_shapes={x: {0: "points" if x == "points" else "cameras"} for x in names},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    return program.model_proto


def _describe(onnx_model: Any, predictor: FramePredictor) -> None:
    import onnx

    graph = onnx_model.graph
    # These hold stack traces, with the paths of the machine that exported.
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        part.ClearField("metadata_props")
    model, settings = predictor.model, predictor.dataset_settings
    facts = {"classes": model.classes, "point_cloud_range": model.point_cloud_range}
    if "lidar" in model.sensors:
        facts.update({name: settings[name] for name in ("sweeps", "remove_close")})
    if "camera" in model.sensors:
        facts["images"] = settings["images"]
    onnx.helper.set_model_props(onnx_model, {key: json.dumps(facts[key]) for key in facts})


def export(predictor: FramePredictor, out: Path, own_cases: Iterable[Case] = ()) -> None:
    """`own_cases` are compared besides the made-up ones."""
    import onnx
    import onnxruntime

    module = predictor.as_module()
    if module.model.mixed_precision:
        say("The config has mixed_precision, but the file and its comparison are in float32.")
        module.model.mixed_precision = False
    example, *cases = made_up_cases(module, predictor.dataset_settings["images"])
    cases += own_cases
    say("Exporting, which takes a few minutes for a full-size model.")
    onnx_model = _to_onnx(module, example)
    _describe(onnx_model, predictor)
    onnx.checker.check_model(onnx_model)
    content = onnx_model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for case in cases:
        say(compare(module, session, case))
    with replacing(out) as partial:
        partial.write_bytes(content)
    say(f"Wrote {out}: {len(content) / 1e6:.1f} MB, which takes {', '.join(module.input_names)}.")
