"""torch.onnx.export through the layers, run by onnxruntime."""

import pytest
import torch

from graph_cases import IN_ONNX, Calling, assert_same_outputs, make_cloud
from mmvoxel import ops, sparse

pytestmark = [
    pytest.mark.slow,
    pytest.mark.needs("onnxruntime"),
    pytest.mark.filterwarnings("ignore"),
]


def in_onnxruntime(module, example, optimize=True):
    import onnxruntime

    model = torch.onnx.export(
        module.eval(), (example,), dynamic_shapes=[{0: "points"}], verbose=False, optimize=optimize
    ).model_proto
    assert {node.domain for node in model.graph.node} == {""} and not model.functions
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda points: session.run(None, {"points": points.numpy()})


# The command's tests export these two, which take a minute each.
@pytest.mark.parametrize("name", [x for x in IN_ONNX if x not in ("LidarBranch", "SECOND")])
def test_a_file_takes_any_number_of_points(name):
    module = IN_ONNX[name]()
    # Optimizing doubles the time of a large graph. The command's tests go through it.
    run = in_onnxruntime(module, make_cloud(100), name != "sparse layers")
    for rows in (3000, 1, 0):
        assert_same_outputs(run(make_cloud(rows, 1)), module(make_cloud(rows, 1)))


def test_a_grid_too_large_for_any_memory_and_for_float32():
    grid = ops.VoxelGrid([1, 1, 1], [0, 0, 0, 2**29, 2**20, 4], "xyz")

    def encode(points, conv):
        means, coors, _ = ops.mean_voxelize([points], grid)
        output = conv(sparse.SparseConvTensor(means, coors, grid.shape, 1))
        return output.features, output.indices

    module = Calling(encode, sparse.SparseConv3d(3, 2, 3, 2, 1).double())
    points = (torch.rand(200, 3).double() * 4) + torch.tensor([2**29 - 5, 2**20 - 5, 0]).double()
    assert_same_outputs(in_onnxruntime(module, points[:9].clone(), False)(points), module(points))


def test_a_cell_outside_the_grid_fails_in_the_runtime():
    module = Calling(lambda x: sparse.SparseConvTensor(x, x[:, :3].int(), [4, 4], 1).dense())
    run = in_onnxruntime(module, torch.rand(5, 3))
    with pytest.raises(Exception, match="Out of range"):
        run(torch.tensor([[0.0, 1, 4]]))
