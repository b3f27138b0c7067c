"""Checks on exported files, and the weights and clouds that make them mean something."""

import numpy as np
import torch

from mmvoxel.data.polylines import Polylines
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.predict import MapPredictor
from support import DATA, ROOT

LOW_GROUND = "ignore_mismatch=[frame]"  # that of `ten_sweeps` is below the simulated range


def ten_sweeps():
    return np.fromfile(DATA / "nuscenes/ten_sweeps.float16.bin", "f2").reshape(-1, 5).astype("f4")


def _graphs(graph):
    yield graph
    for attribute in (x for node in graph.node for x in node.attribute if x.HasField("g")):
        yield from _graphs(attribute.g)


def assert_standard(file, is_split):
    import onnx

    model = onnx.load(file)
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    assert {node.domain for node in nodes} == {""} and not model.functions
    assert str(ROOT).encode() not in file.read_bytes()
    assert is_split != any(node.op_type == "NonZero" for node in nodes)
    graph = model.graph
    types = [x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)]
    assert is_split == all(size.HasField("dim_value") for x in types for size in x.shape.dim)
    assert not is_split or onnx.TensorProto.DOUBLE not in {each.elem_type for each in types}


def as_polylines(vectors):
    keys = "pts", "type", "confidence_level"
    return Polylines(*(np.array([each[key] for each in vectors]) for key in keys))


def save_responsive(config, checkpoint, index, out):
    """After a few steps a model hardly reads its inputs, and any file would agree with it."""
    predictor = MapPredictor(config, checkpoint)
    model, frames = predictor.as_module().model, frames_in(index)
    items = [predictor._predictor.prepare(frames, sample) for sample in frames.samples]
    with torch.no_grad():
        for module in model.modules():
            module.momentum = 1.0
        model.train()._bev(items)
        for refine in model.head.refine:
            refine[-1].weight.normal_(0, 0.1)
    torch.save({"state_dict": model.state_dict()}, out)
    return out
