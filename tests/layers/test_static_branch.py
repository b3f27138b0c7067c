import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from benchmarks.workloads import WORKLOADS
from torch import nn

from branches import clouds_of, rows_by_level, small_branch
from mmvoxel import LidarBranch, StaticBranch, ops, sparse
from mmvoxel.data.sweeps import as_features
from mmvoxel.layers import static_branch
from mmvoxel.layers.branch_file import branch_file
from support import DTYPES, MAPTR_LIDAR_ENCODER, ROOT, assert_close, assert_same, trained_looking

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # LidarBranch's, of empty samples
TOLERANCES = dict(zip(DTYPES, (1e-5, 1e-12, 4e-3, 3e-2)))


@pytest.fixture(autouse=True)
def _garbage_workspace(monkeypatch):
    allocate = static_branch.empty
    monkeypatch.setattr(static_branch, "empty", lambda *x, **dtype: allocate(*x, **dtype).fill_(77))


def _check(branch, clouds, static=None, is_capped=False, **options):
    static = static or StaticBranch(branch, max(1, *map(len, clouds)), len(clouds), **options)
    bev, overflowed = static(clouds)
    with torch.no_grad():
        expected = branch(clouds)
    assert (bev.dtype, bev.device, overflowed.device) == (expected.dtype, *[expected.device] * 2)
    assert overflowed.dtype == torch.bool and overflowed.shape == ()
    assert bool(overflowed) == is_capped
    assert_close(bev, expected, TOLERANCES[bev.dtype])
    return bev


@pytest.mark.parametrize("order", ["zyx", "xyz"])
@pytest.mark.parametrize("block_type", ["basicblock", "conv_module"])
def test_it_gives_the_branchs_map_call_after_call(device, order, block_type):
    branch = small_branch(order, block_type=block_type).to(device)
    static = StaticBranch(branch, 400, 3)
    for sizes in [(400, 0, 90), (0, 0, 0), (0, 1, 0), (30, 400, 400)]:
        bev = _check(branch, clouds_of(*sizes, device=device), static)
    assert bev.any()


@pytest.mark.parametrize("points", DTYPES, ids=str)
@pytest.mark.parametrize("weights", DTYPES, ids=str)
def test_each_dtype(device, weights, points):
    _check(small_branch().to(device, weights), clouds_of(200, device=device, dtype=points))


def _replace_last(branch, conv, *rest):
    branch.backbone.conv_out = trained_looking(sparse.SparseSequential(conv, *rest))
    return branch


VARIANTS = {
    "both caps": lambda: small_branch(voxelize=dict(max_num_points=2, max_voxels=(5, 70))),
    "a cap on voxels": lambda: small_branch(voxelize=dict(max_voxels=70)),
    "fewer features": lambda: small_branch(voxel_encoder=dict(num_features=2), in_channels=2),
    "synchronized norms": lambda: small_branch("xyz", norm_cfg=dict(type="SyncBN")),
    "no first norm": lambda: small_branch(order=("norm", "act", "conv")),
    "no padding": lambda: small_branch(encoder_paddings=((0, (0, 2, 0)), (0,))),
    "wide layers": lambda: small_branch(base_channels=72, encoder_channels=((72,),)),
    "a bias alone": lambda: _replace_last(small_branch(), sparse.SparseConv3d(12, 3, 2, 3, 1)),
    "a 1 x 1 layer": lambda: _replace_last(small_branch(), sparse.SparseConv3d(12, 3, 1)),
    "an even, dilated kernel": lambda: _replace_last(
        small_branch(),
        sparse.SubMConv3d(12, 3, (2, 3, 4), dilation=(1, 2, 1)),
        nn.BatchNorm1d(3),
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_branches(device, variant):
    branch, clouds = VARIANTS[variant]().to(device), clouds_of(300, 150, device=device)
    assert _check(branch, clouds, is_capped="cap" in variant).any()


@pytest.mark.parametrize("level", range(3))
def test_one_row_too_many_sets_the_flag_and_drops_the_same_row(device, level):
    branch, clouds = small_branch().to(device), clouds_of(60, 40, device=device)
    rows = rows_by_level(branch, clouds)
    whole = _check(branch, clouds, max_rows=rows)
    rows[level] -= 1
    static = StaticBranch(branch, 60, 2, rows)
    (first, overflowed), (second, _) = static(clouds), static(clouds)
    assert overflowed and torch.equal(first, second) and not torch.equal(first[1], whole[1])
    assert_close(first[0], whole[0])
    _check(branch, [cloud[:9] for cloud in clouds], static)  # the flag falls again


def test_one_point_too_many_sets_the_flag_and_is_dropped(device):
    branch, clouds = small_branch().to(device), clouds_of(61, 40, device=device)
    clouds[0][60, :3] = 5
    bev, overflowed = StaticBranch(branch, 60, 2)(clouds)
    assert overflowed and not torch.equal(bev, _check(branch, clouds))
    assert_close(bev, _check(branch, [clouds[0][:60], clouds[1]]))


def test_the_default_capacities_hold_scattered_points(device):
    voxelize = dict(voxel_size=[0.1] * 3)
    branch, clouds = small_branch(voxelize=voxelize).to(device), clouds_of(50, device=device)
    rows = rows_by_level(branch, clouds)
    assert rows[1] > 2 * rows[0] and _check(branch, clouds).any()


@pytest.mark.needs("data")
@pytest.mark.parametrize("name", ["maptr", "centerpoint", "second"])
def test_real_clouds_give_the_branchs_bits_on_the_cpu(name):
    work = WORKLOADS[name]
    cloud, grid = work.recording.load(), work.grid
    voxelize = dict(voxel_size=grid.voxel_size, point_cloud_range=grid.point_cloud_range)
    voxelize.update(max_num_points=work.max_num_points, max_voxels=work.max_voxels)
    config = dict(voxelize=voxelize, backbone=dict(in_channels=cloud.shape[1], output_channels=16))
    branch = trained_looking(LidarBranch(**(MAPTR_LIDAR_ENCODER if name == "maptr" else config)))
    is_capped = ops.count_dropped(cloud, grid).voxels_needed > work.max_voxels
    with torch.no_grad():
        assert_same(_check(branch, [cloud], is_capped=is_capped), branch([cloud]))


@pytest.mark.slow
@pytest.mark.any_stack
def test_maptrs_branch_on_ten_sweeps_through_the_cuda_kernels(gpu):
    recording = WORKLOADS["maptr"].recording
    cloud = recording.load() if recording.is_present else recording.simulate()
    branch = trained_looking(LidarBranch(**MAPTR_LIDAR_ENCODER)).half()
    with torch.no_grad():
        expected = branch([cloud])
    bev, overflowed = StaticBranch(branch.to("cuda"), len(cloud))([cloud.cuda()])
    assert not overflowed and expected.any()
    assert_close(bev, expected, 1e-2)


@pytest.mark.skipif(not hasattr(torch.cuda, "graph"), reason="needs torch 1.10")
def test_a_captured_call_serves_other_clouds(gpu):
    branch = small_branch().to("cuda")
    static, inputs = StaticBranch(branch, 300, 2, 250), clouds_of(300, 300, device="cuda")
    static(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        bev, overflowed = static(inputs)
    for sizes in [(20, 30), (300, 300), (0, 0), (45, 1)]:
        clouds = clouds_of(*sizes, device="cuda")
        for room, cloud in zip(inputs, clouds):
            room.fill_(float("nan"))[: len(cloud)] = cloud
        graph.replay()
        assert bool(overflowed) == (sizes == (300, 300))
        if not overflowed:
            assert_close(bev, branch(clouds))


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
def test_autocast_applies_as_it_is_when_it_is_made(gpu):
    branch, clouds = small_branch().to("cuda"), clouds_of(200, device="cuda")
    with torch.autocast("cuda"):
        assert _check(branch, clouds).dtype == torch.float16


def test_tf32_applies_as_it_is_when_it_is_made(gpu, allow_tf32):
    if torch.cuda.get_device_capability(0) < (8, 0):
        pytest.skip("needs a GPU with TF32")
    branch, clouds = small_branch().to("cuda"), clouds_of(200, device="cuda")
    exact = _check(branch, clouds)
    allow_tf32(True)
    rounding = StaticBranch(branch, 200)
    allow_tf32(False)
    assert not torch.equal(rounding(clouds)[0], exact)
    assert_close(rounding(clouds)[0], exact, 4e-3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_it_and_its_copies_keep_their_weights_and_their_results(duplicate):
    branch, clouds = small_branch(), clouds_of(200)
    static = StaticBranch(branch, 200)
    first = _check(branch, clouds, static)
    expected, twin = first.clone(), duplicate(static)
    branch.backbone.conv_out[0].weight.data.zero_()
    assert_same(static(clouds)[0], expected)
    static(clouds_of(9))
    del static
    assert_same([first, twin(clouds)[0]], [expected] * 2)


@pytest.mark.parametrize("dtype", DTYPES[:3], ids=str)
def test_a_map_models_file_prepares_raw_points(device, dtype, tmp_path):
    branch = small_branch(voxel_encoder=dict(num_features=4), in_channels=4)
    clouds = clouds_of(300, 0, 90, dtype=dtype)
    for cloud in clouds:
        cloud[::7, :3], cloud[1::7, :2], cloud[2::9, 3], cloud[3::9, 4] = (
            0,
            0,
            float("inf"),
            float("nan"),
        )
    (tmp_path / "a.branch").write_bytes(branch_file(branch, 300, 3, intensity_scale=0.3))
    bev, _ = StaticBranch.load(tmp_path / "a.branch", device)([x.to(device) for x in clouds])
    prepared = [torch.from_numpy(as_features(x.numpy(), 0.3, merged=True)) for x in clouds]
    assert_close(bev, branch(prepared))


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda file: b"PK" + file, "is not a branch's"),
        (lambda file: file[:-1], "is damaged or cut short"),
        (lambda file: file[:8] + b"\2" + file[9:], "has version 2, which this mmvoxel cannot read"),
    ],
)
def test_a_file_that_is_not_whole_is_refused(change, message):
    with pytest.raises(RuntimeError, match=message):
        StaticBranch.load(change(branch_file(small_branch(), 9)))


def test_a_stored_file_of_version_1_gives_its_map(device):
    stored = np.load(ROOT / "tests/released/branch-1.npz")
    static = StaticBranch.load(stored["branch"].tobytes(), device)
    bev, _ = static([torch.from_numpy(stored["points"]).to(device)])
    assert_close(bev, torch.from_numpy(stored["bev"]))


def test_threads_take_turns():
    branch, batches = small_branch(), [clouds_of(300) for _ in range(40)]
    static = StaticBranch(branch, 300)
    with ThreadPoolExecutor(4) as pool:
        found = [bev for bev, _ in pool.map(static, batches)]
    assert_same(found, [branch(each) for each in batches])


def _hooked():
    branch = small_branch()
    branch.backbone.conv_out.register_forward_hook(lambda *unused: None)
    return branch


def _ending_in(*modules):
    return lambda: _replace_last(small_branch(), *modules)


@pytest.mark.parametrize(
    "make, options, message",
    [
        (lambda: small_branch().backbone, {}, "a SparseEncoder, and not mmvoxel's LidarBranch"),
        (lambda: small_branch().train(), {}, r"training mode; call its eval\(\)"),
        (lambda: small_branch(voxel_encoder=nn.Identity()), {}, "voxel encoder is a Identity"),
        (lambda: small_branch(norm_cfg=dict(type="LN")), {}, "has a LayerNorm"),
        (lambda: small_branch(norm_cfg=dict(type="BN", affine=False)), {}, "not an affine batch"),
        (lambda: small_branch(voxel_encoder=dict(num_features=4)), {}, "is given 4 channels"),
        (_hooked, {}, "has a hook"),
        (_ending_in(sparse.SubMConv3d(12, 3, 3), nn.Tanh()), {}, "has a Tanh"),
        (_ending_in(sparse.SubMConv3d(12, 3, 3).double()), {}, "both torch.float32 and"),
        (_ending_in(sparse.SparseConvTranspose3d(12, 3, 2)), {}, "has a SparseConvTranspose3d"),
        (_ending_in(sparse.SparseConv3d(12, 3, 2, dilation=2)), {}, "dilation in a layer that"),
        (small_branch, dict(max_rows=[9, 9]), "has 3 levels"),
        (small_branch, dict(max_rows=0), "max_rows is 0"),
        (small_branch, dict(max_rows="999"), "max_rows is '9'"),
        (small_branch, dict(max_points=1.5), "max_points is 1.5"),
        (small_branch, dict(max_points=2**30, batch_size=2), "from 1 to 536870912"),
        (lambda: small_branch(voxelize=dict(voxel_size=[0.005] * 3)), {}, r"limit of 2\^32 cells"),
    ],
)
def test_what_it_cannot_run_is_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        StaticBranch(make(), **{"max_points": 9, **options})


@pytest.mark.parametrize(
    "clouds, message",
    [
        ([torch.ones(2, 5)], "1 clouds, but batch_size is 2"),
        ([torch.ones(2, 6)] * 2, "6 columns, but the branch reads 5"),
        ([torch.ones(2, 4)] * 2, "4 columns, but the branch reads 5"),
    ],
)
def test_clouds_that_do_not_fit_are_refused(clouds, message):
    with pytest.raises(ValueError, match=message):
        StaticBranch(small_branch(), 9, 2)(clouds)
