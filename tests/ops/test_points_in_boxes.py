import math

import pytest
import torch

from box_cases import holds, some_boxes
from mmvoxel import ops
from op_case import OpCase, floats, needs_library
from support import DTYPES, assert_close, assert_same, functions_of


class TestPointsInBoxes(OpCase):
    op, dtypes = "points_in_boxes", DTYPES[:2]

    def arguments(self, rows, dtype):
        points, boxes = floats(dtype, rows, 3, gradient=False), some_boxes(rows // 2, dtype)
        offsets = torch.tensor([0, rows // 3, rows // 3, rows]).int()
        yield points, offsets, boxes, offsets // 2, 0.25, 5
        yield points, offsets, boxes, offsets // 2, 0.0, 0
        yield points, offsets[1:3] + torch.arange(2).int(), boxes, offsets[:2] * 9 - 3, 0.0, 30

    def reference(self, points, point_offsets, boxes, box_offsets, margin, width):
        first, inside = torch.full((len(points),), -1).int(), torch.zeros(len(points), width).bool()
        for s in range(len(point_offsets) - 1):
            own = boxes[max(box_offsets[s], 0) : max(box_offsets[s + 1], 0)]
            for row in range(point_offsets[s], min(point_offsets[s + 1], len(points))):
                held = [at for at, box in enumerate(own) if holds(box, points[row], margin)]
                first[row] = held[0] if held else -1
                inside[row, [at for at in held if at < width]] = True
        return first, inside


def test_the_top_and_bottom_are_inside_and_the_sides_and_nan_are_not(device):
    box = torch.tensor([[0.0, 0, 0, 4, 2, 1, 0]], device=device)
    points = [[0, 0, 0.5], [0, 0, -0.5], [2, 0, 0], [0, -1, 0], [0, 0, math.nan], [math.nan, 0, 0]]
    for dtype in DTYPES:
        found = ops.points_in_boxes(box.new_tensor(points).to(dtype), box.to(dtype))
        assert found.tolist() == [0, 0, -1, -1, -1, -1]


def test_a_batch_gives_what_each_sample_gives(device):
    clouds = [torch.randn(count, 5).to(device) for count in (30, 0, 20, 10)]
    boxes = [some_boxes(count).to(device) for count in (3, 2, 6, 0)]
    first = [ops.points_in_boxes(*sample) for sample in zip(clouds, boxes)]
    assert_same(ops.points_in_boxes(clouds, boxes), torch.cat(first))
    mask = ops.points_in_boxes(clouds, boxes, "all")
    assert mask.shape == (60, 6) and mask.any() and not mask[:30, 3:].any()
    assert_same(mask[30:50], ops.points_in_boxes(clouds[2], boxes[2], "all"))


@needs_library
def test_an_exported_call_takes_other_sizes():
    class Finding(torch.nn.Module):
        def forward(self, points, boxes):
            return ops.points_in_boxes(points, boxes, "all")

    example, other = (torch.randn(9, 4), some_boxes(3)), (torch.randn(40, 4), some_boxes(7))
    shapes = [{0: torch.export.Dim.AUTO}] * 2
    program = torch.export.export(Finding(), example, dynamic_shapes=shapes).module()
    assert_same(program(*other), Finding()(*other))


@pytest.mark.parametrize(
    "points, boxes, mode, words",
    [
        (torch.ones(2, 3), torch.ones(2, 9), "first", r"shape \(2, 9\), but it must be \(any, 7\)"),
        ([torch.ones(2, 3)] * 2, [torch.ones(2, 7)], "first", "list of 1, but .* list of 2"),
        (torch.ones(2, 3), [torch.ones(2, 7)], "first", "must be one tensor"),
        (torch.ones(2, 3), torch.ones(2, 7), "part", "'first' or 'all'"),
        (torch.ones(1, 3).expand(2**17, 3), torch.ones(2**16, 7), "all", "more than the limit"),
    ],
)
def test_bad_input_is_refused(points, boxes, mode, words):
    with pytest.raises(ValueError, match=words):
        ops.points_in_boxes(points, boxes, mode)


# One box, as each project writes it: 4 long, 1 wide and 2 high, heading 30 degrees left of +x.
CENTRED = [1.0, 2, 0, 4, 1, 2, math.pi / 6]
ON_BOTTOM = [1.0, 2, -1, 4, 1, 2, math.pi / 6]
BEFORE_1_0 = [1.0, 2, -1, 1, 4, 2, -math.pi / 6 - math.pi / 2]


@pytest.mark.parametrize(
    "extension, names, box, margins",
    [
        ("_ext", ["part_forward", "all_forward", "cpu_forward"], ON_BOTTOM, [0, 0, 0]),
        ("roiaware_pool3d_ext", ["part", "all", "cpu"], ON_BOTTOM, [0, 0, 0]),
        ("roiaware_pool3d_ext", ["gpu", "batch", "cpu"], BEFORE_1_0, [0, 0, 0]),
        ("roiaware_pool3d_cuda", ["gpu", "cpu"], CENTRED, [1e-5, 1e-2]),
    ],
)
def test_each_projects_functions_read_its_own_boxes(tmp_path, extension, names, box, margins):
    calls = "".join(f"{extension}.points_in_boxes_{name}(b, p, out)\n" for name in names)
    (tmp_path / "wrappers.py").write_text(calls)
    functions = functions_of(extension, tmp_path)
    points, boxes = torch.randn(2, 2000, 3) + torch.tensor([1, 2, 0]), torch.tensor([box] * 4)
    boxes[[0, 3], 0] = 99  # so the box is the second of one sample and the first of the other
    for name, margin in zip(names, margins):
        function = functions[f"points_in_boxes_{name}"]
        held = torch.tensor([[holds(torch.tensor(CENTRED), p, margin) for p in x] for x in points])
        mask = held[..., None] & torch.tensor([[[False, True]], [[True, False]]])
        if name.startswith("cpu"):
            inputs, expected = (boxes[:2], points[0]), mask[0].t()
        else:
            first = torch.where(held, mask.int().argmax(2), torch.tensor(-1))
            inputs, expected = (boxes.view(2, 2, 7), points), first if name == names[0] else mask
        out = torch.full(expected.shape, 7).int()
        function(*inputs, out)
        assert_same(out, expected.int())


@pytest.mark.parametrize(
    "extension, prefix, wrappers, box",
    [
        ("_ext", "roiaware_pool3d_", "", ON_BOTTOM),
        ("roiaware_pool3d_ext", "", "roiaware_pool3d_ext.points_in_boxes_all()", ON_BOTTOM),
        ("roiaware_pool3d_ext", "", "roiaware_pool3d_ext.points_in_boxes_batch()", BEFORE_1_0),
        ("roiaware_pool3d_cuda", "", "", CENTRED),
    ],
)
@pytest.mark.parametrize("method, mode", [(0, "max"), (1, "mean")])
def test_each_project_pools_cells_in_its_own_boxes(
    tmp_path, extension, prefix, wrappers, box, method, mode
):
    (tmp_path / "wrappers.py").write_text(wrappers)
    functions = functions_of(extension, tmp_path)
    points, feats = torch.randn(300, 3) + torch.tensor([1, 2, 0]), floats(torch.float32, 300, 2)
    expected = ops.roiaware_pool3d(points, feats, torch.tensor([CENTRED] * 2), (4, 2, 3), mode, 3)
    argmax, lists = (torch.zeros(2, 4, 2, 3, width, dtype=torch.int32) for width in (2, 4))
    out, gradient, found = (
        torch.zeros_like(expected),
        torch.randn_like(expected),
        torch.zeros(300, 2),
    )
    functions[f"{prefix}forward"](
        torch.tensor([box] * 2), points, feats, argmax, lists, out, method
    )
    functions[f"{prefix}backward"](lists, argmax, gradient, found, method)
    assert_same(out, expected)
    assert_close(found, torch.autograd.grad(expected, feats, gradient)[0])


@pytest.mark.parametrize(
    "extension, name, box",
    [
        ("_ext", "roipoint_pool3d_forward", ON_BOTTOM),
        ("roipoint_pool3d_ext", "forward", ON_BOTTOM),
        ("roipoint_pool3d_cuda", "forward", CENTRED),
    ],
)
def test_each_project_pools_points_in_its_own_boxes(extension, name, box):
    points, feats = torch.randn(2, 99, 3) + torch.tensor([1, 2, 0]), torch.randn(2, 99, 2)
    points[0] += 99
    out, is_empty = torch.ones(2, 1, 50, 5), torch.zeros(2, 1, dtype=torch.int32)
    functions_of(extension)[name](points, torch.tensor([[box]] * 2), feats, out, is_empty)
    assert_same(
        out[1], ops.roipoint_pool3d(points[1], feats[1], torch.tensor([CENTRED]), 50).points
    )
    assert is_empty.tolist() == [[1], [0]] and not out[0].any()
