"""pointnet2_ops, and the copies of its extension that projects keep under other names."""

import importlib

import pytest
import torch

import mmvoxel
import point_references as plain
from mmvoxel import ops
from mmvoxel.standins.compiled import Extension
from mmvoxel.standins.extensions import shims_for
from op_case import floats, indices
from point_references import lattice
from support import assert_close, assert_same, python

SAMPLES = torch.arange(2)[:, None, None]


@pytest.fixture
def library():
    with mmvoxel.replace_ops("pointnet2_ops"):
        yield importlib.import_module("pointnet2_ops")


def _members(feats, idx):
    """(B, C, M, K)"""
    return feats.transpose(1, 2)[SAMPLES, idx.long()].permute(0, 3, 1, 2)


def _balls(xyz, centres, radius, k):
    rows = torch.stack([ops.ball_query(*each, radius, k) for each in zip(xyz, centres)])
    return torch.where(rows < 0, rows[..., :1].clamp(min=0), rows)


def _assert_same_passes(found, expected, *inputs):
    gradient = torch.randn_like(expected)
    assert_close(found, expected)
    for pair in zip(*(torch.autograd.grad(each, inputs, gradient) for each in (found, expected))):
        assert_close(*pair)


def test_gathers_and_their_gradients(library, real_device):
    utils, feats = library.pointnet2_utils, floats(torch.float32, 2, 5, 9)
    idx, weight = indices(0, 9, 2, 4, 3), torch.rand(2, 4, 3)
    for function, given, expected in (
        (utils.grouping_operation, [idx], _members(feats, idx)),
        (utils.gather_operation, [idx[..., 0]], _members(feats, idx)[..., 0]),
        (utils.three_interpolate, [idx, weight], (_members(feats, idx) * weight[:, None]).sum(3)),
    ):
        found = function(*(each.to(real_device) for each in (feats, *given)))
        _assert_same_passes(found.cpu(), expected, feats)


def test_sampling_passes_over_the_origin_but_starts_at_the_first_point(library, real_device):
    xyz = torch.tensor([[[0.0, 0, 0], [5, 0, 0], [6, 0, 0]], [[6, 0, 0], [0, 0, 0], [5, 0, 0]]])
    picks = library.pointnet2_utils.furthest_point_sample(xyz.to(real_device), 2)
    assert picks.tolist() == [[0, 2], [0, 2]]


def test_set_abstraction_pools_each_radius(library):
    widths = [[4, 6], [4, 5, 7]]
    layer = library.pointnet2_modules.PointnetSAModuleMSG(5, [0.3, 0.9], [4, 8], widths).eval()
    assert widths == [[7, 6], [7, 5, 7]]
    assert {"mlps.1.3.weight", "mlps.1.4.running_var"} <= layer.state_dict().keys()
    xyz, feats = lattice(2, 60, 3) + 2, floats(torch.float32, 2, 4, 60)
    centres, found = layer(xyz, feats)
    assert_same(centres, torch.stack([x[ops.furthest_point_sample(x, 5).long()] for x in xyz]))
    pooled = []
    for mlp, idx in zip(layer.mlps, (_balls(xyz, centres, 0.3, 4), _balls(xyz, centres, 0.9, 8))):
        offsets = _members(xyz.transpose(1, 2), idx) - centres.transpose(1, 2)[..., None]
        pooled.append(mlp(torch.cat([offsets, _members(feats, idx)], 1)).amax(3))
    _assert_same_passes(found, torch.cat(pooled, 1), feats)

    whole = library.pointnet2_modules.PointnetSAModule([4, 6], bn=False)
    expected = whole.mlps[0](torch.cat([xyz.transpose(1, 2), feats], 1)[:, :, None]).amax(3)
    assert whole(xyz, feats)[0] is None
    assert_close(whole(xyz, feats)[1], expected)


def test_features_are_carried_by_inverse_distance(library):
    layer = library.pointnet2_modules.PointnetFPModule([6, 3]).eval()
    wanted, known = torch.randn(2, 20, 3), torch.randn(2, 7, 3)
    own, feats = torch.randn(2, 2, 20), floats(torch.float32, 2, 4, 7)
    distances, idx = torch.cdist(wanted, known).topk(3, largest=False)
    weight = torch.nn.functional.normalize(1 / distances, p=1, dim=2)
    carried = (_members(feats, idx) * weight[:, None]).sum(3)
    expected = layer.mlp(torch.cat([carried, own], 1)[..., None])[..., 0]
    _assert_same_passes(layer(wanted, known, own, feats), expected, feats)


def _pointops(*called):
    (shim,) = shims_for(Extension("pointops_cuda", None, frozenset(called)))
    return shim.functions


def test_the_batched_pointops_has_two_orders_for_ties():
    ext, xyz, at = _pointops("gathering_forward_cuda"), lattice(2, 60, 3, reach=1), lattice(2, 4, 3)
    for name, is_stable in ("knnquery_cuda", True), ("knnquery_heap_cuda", False):
        idx = indices(-9, -1, 2, 4, 5)
        ext[name](2, 60, 4, 5, xyz, at, idx, torch.empty(2, 4, 5))
        for cloud, centres, found in zip(xyz.numpy(), at.numpy(), idx.tolist()):
            distances = (plain.squared_distances(cloud, each) for each in centres)
            assert found == [plain.nearest(each, 5, is_stable) for each in distances]


def test_the_stacked_pointops_counts_over_the_batch_and_pads_with_a_samples_start(stand_ins):
    ext, xyz, at = stand_ins("pointops2_cuda"), lattice(32, 3), lattice(7, 3)
    assert _pointops("knnquery_cuda") == shims_for(Extension("pointops2_cuda", None))[0].functions
    ends, at_ends, picks = torch.tensor([30, 32]).int(), torch.tensor([5, 7]).int(), at[:, 0].int()
    ext["furthestsampling_cuda"](2, ends[0], xyz, ends, at_ends, torch.empty(32), picks)
    assert_same(picks, ops.furthest_point_sample([xyz[:30], xyz[30:]], [5, 2]))
    idx = indices(-9, -1, 7, 3)
    ext["knnquery_cuda"](7, 3, xyz, at, ends, at_ends, idx, torch.empty(7, 3))
    expected = ops.knn([xyz[:30], xyz[30:]], [at[:5], at[5:]], 3).rows
    assert_same(idx, expected.masked_fill(expected < 0, 30))

    feats, gradient = floats(torch.float32, 32, 4), torch.randn(7, 3, 4)
    grouped, back = torch.empty(7, 3, 4), torch.zeros(32, 4)
    ext["grouping_forward_cuda"](7, 3, 4, feats, idx, grouped)
    ext["grouping_backward_cuda"](7, 3, 4, gradient, idx, back)
    assert_same(grouped, feats[idx.long()].detach())
    assert_close(back, torch.autograd.grad(feats[idx.long()], feats, gradient)[0])


_IN_EXT = "def sample(xyz): return _ext.furthest_point_sampling(xyz, 2)"
_INTO_BUFFER = (
    "def sample(xyz):\n    idx = xyz.new_zeros(1, 2).int()\n"
    "    {}(1, 3, 2, xyz, xyz[..., 0], idx)\n    return idx"
)
_COPIES = {
    "with no package": ("third/utils", f"import pointnet2._ext as _ext\n{_IN_EXT}", 2),
    "changed": ("pointnet2_ops/utils", f"import pointnet2_ops._ext as _ext\n{_IN_EXT}", 2),
    "OpenPCDet's ancestor": (
        "lib/utils",
        "import pointnet2_cuda as p\n" + _INTO_BUFFER.format("p.furthest_point_sampling_wrapper"),
        1,
    ),
    "named as Pointcept's": (
        "pointops/functions",
        "import pointops_cuda\ndef knn(*x): pointops_cuda.knnquery_heap_cuda(*x)\n"
        + _INTO_BUFFER.format("pointops_cuda.furthestsampling_cuda"),
        1,
    ),
}


@pytest.mark.slow
@pytest.mark.any_stack
@pytest.mark.parametrize("path, text, second", _COPIES.values(), ids=_COPIES)
def test_run_keeps_a_projects_copy_and_gives_it_its_own_rules(tmp_path, path, text, second):
    file = tmp_path / f"{path}.py"
    file.parent.mkdir()
    file.write_text(text)
    file.with_name("__init__.py").touch()
    (tmp_path / "main.py").write_text(
        f"import torch\nfrom {path.replace('/', '.')} import sample\n"
        "print(sample(torch.tensor([[[6.0, 0, 0], [0, 0, 0], [5, 0, 0]]])).tolist())"
    )
    assert f"[[0, {second}]]" in python("-m", "mmvoxel", "run", "--cpu", "main.py", cwd=tmp_path)
