"""Checks on exported files, and the weights and clouds that make them mean something."""

import numpy as np
import torch

from mmvoxel import StaticBranch
from mmvoxel.data.polylines import Polylines
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.export.writing import exportable
from mmvoxel.predict import MapPredictor
from mmvoxel.train.config import load_for_export
from runtimes import in_each_runtime
from support import DATA, ROOT

LOW_GROUND = "ignore_mismatch=[frame]"  # that of `ten_sweeps` is below the simulated range


def ten_sweeps():
    return np.fromfile(DATA / "nuscenes/ten_sweeps.float16.bin", "f2").reshape(-1, 5).astype("f4")


def _graphs(graph):
    yield graph
    for attribute in (x for node in graph.node for x in node.attribute if x.HasField("g")):
        yield from _graphs(attribute.g)


# Each is supported by the ONNX parser of TensorRT 10.0, says onnx-tensorrt's docs/operators.md.
IN_TENSORRT = """Abs Add And ArgMax Atan BatchNormalization Cast Clip Concat Constant
    ConstantOfShape Conv ConvTranspose Cos CumSum Div Equal Exp Expand Floor Gather GatherElements
    GatherND Gemm Greater GreaterOrEqual GridSample Identity IsInf IsNaN LayerNormalization Less
    LessOrEqual Log Loop MatMul Max MaxPool Min Mod Mul Neg NonZero Not Or Pad Pow Range Reciprocal
    ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize ScatterElements ScatterND
    Shape Sigmoid Sign Sin Slice Softmax Split Sqrt Squeeze Sub Tile TopK Transpose Unsqueeze
    Where"""
# That page wants the input at this place to be a constant.
CONSTANT_INPUTS = {"TopK": 1, "CumSum": 1, "Pad": 3, "Slice": 3, "Squeeze": 1, "Unsqueeze": 1}
CONSTANT_INPUTS.update({f"Reduce{kind}": 1 for kind in ("L2", "Max", "Mean", "Min", "Sum")})


def assert_within_tensorrts_limits(model):
    from onnx import helper, numpy_helper

    graphs = list(_graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node]
    constants = {each.name: each for graph in graphs for each in graph.initializer}
    constants.update({x.output[0]: x.attribute[0].t for x in nodes if x.op_type == "Constant"})
    assert {node.op_type for node in nodes} - set(IN_TENSORRT.split()) == set()
    for node in nodes:
        kind, settings = (
            node.op_type,
            {x.name: helper.get_attribute_value(x) for x in node.attribute},
        )
        place = CONSTANT_INPUTS.get(kind, len(node.input))
        assert all(name in constants for name in node.input[place : place + 1] if name), node
        if kind == "TopK":
            assert numpy_helper.to_array(constants[node.input[1]]).item() < 3840
            assert settings.get("sorted", 1)
        assert kind != "ScatterND" or settings.get("reduction", b"none") == b"none"
        assert kind != "Resize" or not settings.get("antialias")


def assert_standard(file, is_split):
    import onnx

    model = onnx.load(file)
    nodes = [node for graph in _graphs(model.graph) for node in graph.node]
    assert {node.domain for node in nodes} == {""} and not model.functions
    assert model.ir_version == 8
    assert_within_tensorrts_limits(model)
    assert str(ROOT).encode() not in file.read_bytes()
    assert is_split != any(node.op_type == "NonZero" for node in nodes)
    graph = model.graph
    types = [x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)]
    assert is_split == all(size.HasField("dim_value") for x in types for size in x.shape.dim)
    assert not is_split or onnx.TensorProto.DOUBLE not in {each.elem_type for each in types}


def assert_map_in_each_runtime(file, config, weights, index, cameras=None):
    """On the index's frames, by the command's own comparison. `cameras` is for a split file."""
    model = exportable(load_for_export(str(config), []), str(weights), bool(cameras), cameras)
    frames = frames_in(index)
    cases = [model.own_case(frames, sample) for sample in frames.samples]
    inputs = [model.inputs(case) for case in cases]
    for each in inputs if cameras else ():
        branch = StaticBranch.load(file.with_suffix(".branch"))
        each["bev"] = branch([torch.from_numpy(each.pop("points"))])[0].numpy()
    for runtime, outputs in in_each_runtime(file, inputs):
        for case, found in zip(cases, outputs):
            holds, account = model.compare(case, found)
            print(runtime, account)
            assert holds, (runtime, account)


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
