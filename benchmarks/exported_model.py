"""Times an exported lidar model in onnxruntime, whole or split, beside the eager model."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any, Callable, Iterator

import torch

from . import measure
from .workloads import WORKLOADS


def run(config: str, checkpoint: str, file: str, simulated: bool, seconds: float) -> Iterator[str]:
    """The lines of a table. Memory is from loading the weights through the first frame."""
    import onnxruntime

    from mmvoxel import StaticBranch
    from mmvoxel.predict import MapPredictor

    recording, cpu = WORKLOADS["maptr"].recording, torch.device("cpu")
    points = recording.simulate() if simulated else recording.load()
    module = MapPredictor(config, checkpoint, cpu).as_module()

    def eager() -> Callable[[], Any]:
        own = copy.deepcopy(module)
        return lambda: own(points)

    def exported() -> Callable[[], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its idle threads would spin while the other contender is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        branch = StaticBranch.load(Path(file).with_suffix(".branch")) if name == "bev" else None

        def call() -> list[torch.Tensor]:
            given = branch([points])[0] if branch else points
            return [*map(torch.from_numpy, session.run(None, {name: given.numpy()}))]

        return call

    makers = {"eager": eager, "onnxruntime": exported}
    with torch.no_grad():
        megabytes = {name: measure.working_megabytes(make, cpu) for name, make in makers.items()}
        calls = {name: make() for name, make in makers.items()}
        if (calls["eager"]()[0] - calls["onnxruntime"]()[0]).abs().max() > 1e-4:
            raise AssertionError(f"{file} does not give the scores of {checkpoint}")
        milliseconds = measure.median_milliseconds(calls, cpu, seconds)
    yield f"{len(points):,} points, {torch.get_num_threads()} threads\n"
    yield "| Runtime | Milliseconds | Peak MB |\n|---|---|---|"
    for name in makers:
        yield f"| {name} | {milliseconds[name]:.0f} | {megabytes[name] or float('nan'):.0f} |"
