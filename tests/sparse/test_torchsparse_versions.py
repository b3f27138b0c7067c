"""What TorchSparse 2.0 and 2.1 change. The references are dense torch, and cells worked by hand."""

import copy
import importlib
import pickle
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import mmvoxel
from mmvoxel.ops import convolution
from mmvoxel.standins.packages.torchsparse.v2_1 import settings
from support import assert_close, assert_same, trained_looking

SIDE = 8
HASHMAP = {"kmap_mode": "hashmap"}


@pytest.fixture
def library(monkeypatch):
    monkeypatch.setattr(settings, "current", copy.deepcopy(settings.current))
    monkeypatch.delitem(sys.modules, "mmdet3d.models.layers.torchsparse", raising=False)

    def of(version):
        with mmvoxel.replace_ops(f"torchsparse=={version}"):
            return importlib.import_module("torchsparse")

    return of


@pytest.fixture
def TS(library):
    return library("2.1")


def some_tensor(TS, device="cpu", spatial_range=(2, SIDE, SIDE, SIDE)):
    cells = (torch.rand(2, SIDE, SIDE, SIDE) < 0.1).nonzero().int()
    cells = cells[torch.randperm(len(cells))].to(device)
    features = torch.randn(len(cells), 3).to(device).requires_grad_()
    return TS.SparseTensor(features, cells, spatial_range=spatial_range)


def along_x(TS, *places, **options):
    cells = torch.zeros(len(places), 4).int()
    cells[:, 1 if TS.__version__ == "2.1.0" else 0] = torch.tensor(places)
    return TS.SparseTensor(torch.ones(len(places), 1), cells, **options)


def dense_weight(layer):
    size = layer.kernel_size[0]
    weight = layer.kernel.cpu().view(size, size, size, 3, 3)
    return weight.transpose(0, 2) if size % 2 else weight


@pytest.mark.parametrize(
    "size, stride, padding", [(3, 1, 1), (1, 2, 0), (2, 2, 0), (3, 2, 0), (3, 2, 1), (4, 2, 1)]
)
def test_2_1s_layer_and_its_transpose_are_the_dense_ones(TS, device, size, stride, padding):
    x = some_tensor(TS, device)
    down = TS.nn.Conv3d(3, 3, size, stride, padding).to(device)
    up = TS.nn.Conv3d(3, 3, size, stride, transposed=True).to(device)
    coarse = down(x)
    fine, given = up(coarse), x.dense().cpu().movedim(-1, 1)
    dense = F.conv3d(given, dense_weight(down).permute(4, 3, 0, 1, 2), None, stride, padding)
    if stride == 1:
        dense = dense * given.ne(0).any(1, keepdim=True)
    else:
        assert coarse.C.tolist() == dense.ne(0).any(1).nonzero().tolist()
    assert_close(coarse.dense().cpu().movedim(-1, 1), dense)
    spread = F.conv_transpose3d(dense, dense_weight(up).permute(3, 4, 0, 1, 2), None, stride)
    spread = F.pad(spread, [-padding, stride] * 3).movedim(1, -1)
    expected = spread[x.C.cpu().long().unbind(1)].to(device)
    assert (fine.C is x.C, fine.s, fine.spatial_range) == (True, x.s, x.spatial_range)
    assert_close(fine.F, expected)
    leaves, upstream = [x.F, down.kernel, up.kernel], torch.randn_like(expected)
    for pair in zip(*(torch.autograd.grad(y, leaves, upstream) for y in (fine.F, expected))):
        assert_close(*pair, 1e-4)


@pytest.mark.parametrize(
    "geometry, config, places, sums",
    [
        # Of the cells -3, 1 and 4, and with the taps' weights 1, 10 and 100.
        ((2, 2, 0), {}, [0], [10]),
        ((2, 2, 0), HASHMAP, [-2, 0, 2], [10, 10, 1]),
        ((3, 2, 0), {}, [0, 1], [10, 100]),
        ((3, 2, 1), {}, [0, 1, 2], [100, 1, 10]),
        ((3, 2, 0), HASHMAP, [0, 1], [100, 1]),
        ((3, 2, 0), {**HASHMAP, "downsample_mode": "minkowski"}, [-2, 0, 2], [100, 100, 10]),
        ((4, 1, 0), {}, [-3, 1, 4], [1, 1001, 1]),
        ((4, 1, 0), HASHMAP, [-3, 1, 4], [10, 10, 10]),
    ],
)
@pytest.mark.parametrize("where", ["layer", "default", "global"])
def test_2_1s_config_chooses_the_cells_and_the_taps(TS, where, geometry, config, places, sums):
    configs, sizes = TS.nn.functional.conv_config, [(x, y, y) for x, y in zip(geometry, (1, 1, 0))]
    layer = TS.nn.Conv3d(1, 1, *sizes, config=config if where == "layer" else None)
    layer.kernel.data.view(-1)[:] = 10 ** torch.arange(geometry[0])
    if where == "global":
        configs.set_global_conv_config(config)
    elif where == "default":
        for name, value in config.items():
            setattr(configs.get_default_conv_config(), name, value)
    y = layer(along_x(TS, -3, 1, 4))
    assert (y.C[:, 1].tolist(), y.F[:, 0].tolist()) == (places, sums)


def test_2_1_can_allow_negative_cells_and_says_that_a_bare_mode_is_not_read(TS):
    x, layer = along_x(TS, -4, 2), TS.nn.Conv3d(1, 1, 3, 2, 1)
    assert layer(x).C[:, 1].tolist() == [1]
    TS.tensor.set_allow_negative_coordinates(True)
    TS.nn.functional.set_kmap_mode("hashmap")
    with pytest.warns(UserWarning, match=r"do not read set_kmap_mode\('hashmap'\)"):
        assert layer(x).C[:, 1].tolist() == [-2, 1]


def test_2_1s_generative_layer_reads_as_at_stride_1(TS):
    layer = TS.nn.Conv3d(1, 1, (2, 1, 1), (2, 1, 1), 0, 1, False, True, True, HASHMAP)
    layer.kernel.data.view(-1)[:] = torch.tensor([1, 10])
    y = layer(along_x(TS, 0, 1, 9, stride=(2, 1, 1), spatial_range=(1, 12, 1, 1)))
    assert (y.C[:, 1].tolist(), y.F[:, 0].tolist()) == ([0, 1, 2, 3, 5], [1, 10, 1, 0, 0])
    assert (y.s, y.spatial_range) == ((1, 1, 1), (1, 6, 1, 1))


@pytest.mark.parametrize(
    "version, least, halved, wide",
    [("1.4", 0, [-4, 0], [-2, 0, 2]), ("2.0", -3, [-2, 0], [-2, 0, 2, 4])],
)
def test_2_0_keeps_negative_cells_and_rounds_them_towards_0(library, version, least, halved, wide):
    TS = library(version)
    assert TS.utils.quantize.sparse_quantize(np.float32([[-2.5, 0, 0]]))[0, 0] == least
    x = along_x(TS, -3, 1)
    assert TS.nn.Conv3d(1, 1, 2, 2)(x).C[:, 0].tolist() == halved
    assert TS.nn.functional.spdownsample(x.C, (2, 1, 1), (4, 1, 1))[:, 0].tolist() == wide


def test_2_1s_functions_take_the_sample_first(TS):
    a, b = some_tensor(TS), some_tensor(TS)
    assert_close(TS.generative_add(a, b).dense(), a.dense() + b.dense())
    assert TS.cat([a, a]).spatial_range is None and a.half().F.dtype == torch.float16
    assert_close(TS.nn.GlobalAvgPool()(b)[1], b.F[b.C[:, 0] == 1].mean(0))
    batch = TS.utils.collate.sparse_collate([TS.SparseTensor(np.ones((1, 1)), [[4, 5, 6]])] * 2)
    assert batch.C.tolist() == [[0, 4, 5, 6], [1, 4, 5, 6]]


def test_2_1s_hash_table_finds_the_corners_of_a_point(TS):
    table, ones = TS.backend.GPUHashTable(4), torch.ones(3).int()
    table.insert_coords(torch.tensor([[1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]).int())
    rows = table.lookup_coords(torch.zeros(1, 4).int(), 2 * ones, ones, 8) - 1
    assert rows.tolist() == [[-1, 1, -1, -1, 0, -1, -1, -1]] + [[-1] * 8] * 127
    weights = TS.nn.functional.calc_ti_weights(torch.tensor([[0.5, 0, 0.25]]), rows[:1])
    assert_close(weights, torch.tensor([[0, 0.25, 0, 0, 0.75, 0, 0, 0]]))


@pytest.mark.parametrize("version", ["1.4", "2.0", "2.1"])
def test_what_a_project_assigns_takes_effect(library, version):
    TS = library(version)
    x, down = along_x(TS, 0, 1, 5), TS.nn.Conv3d(1, 1, 2, 2)
    coarse, moved = down(x), x.C + 8
    if version == "2.1":
        coarse._caches.cmaps[x.s] = moved, (1, 20, 20, 20)
    else:
        coarse.cmaps[x.s] = moved
    assert TS.nn.Conv3d(1, 1, 2, 2, transposed=True)(coarse).C is moved
    x.C, x.F, down.stride = moved, 2 * x.F, (1, 1, 1)
    assert_same(down(x).F, down(TS.SparseTensor(x.F, moved)).F)
    assert down(x).C is moved


def test_2_1s_switch_for_tf32_overrules_torchs(library, monkeypatch):
    by_torch = convolution.allows_tf32()
    with mmvoxel.replace_ops("torchsparse==2.1"):
        backends = importlib.import_module("torchsparse").backends
        assert convolution.allows_tf32() == by_torch
        monkeypatch.setattr(backends, "allow_tf32", not by_torch)
        assert convolution.allows_tf32() != by_torch
    assert convolution.allows_tf32() == by_torch


@pytest.mark.parametrize("far", [9, 2**30 + 1])
def test_strided_cells_are_sorted_however_far_apart(TS, device, far):
    cells = torch.tensor([[1, 0, 0, 0], [0, far, 3, 0], [0, -far, 5, 0], [0, far, 2, 0]])
    found = TS.nn.functional.spdownsample(cells.int().to(device), (1, 2, 2), 2)
    assert found.tolist() == [[0, -far, 2, 0], [0, far, 1, 0], [1, 0, 0, 0]]


def test_2_1s_shared_cache_lets_a_new_tensor_be_transposed(TS):
    caches = TS.utils.tensor_cache
    caches.set_tensor_cache_mode(caches.TensorCacheMode.GLOBAL_TENSOR_CACHE)
    x, up = some_tensor(TS), TS.nn.Conv3d(3, 3, 2, 2, transposed=True)
    y = TS.nn.Conv3d(3, 3, 2, 2)(x)
    assert up(TS.SparseTensor(y.F, y.C, y.s)).C is x.C
    caches.clear_global_tensor_cache()
    with pytest.raises(KeyError, match="none to undo"):
        up(TS.SparseTensor(y.F, y.C, y.s))


def test_2_1_fuses_pickles_takes_no_rows_and_waits_once_for_each_level(TS, fake_gpu, monkeypatch):
    config = TS.nn.functional.conv_config.get_default_conv_config()
    net = nn.Sequential(TS.nn.Conv3d(3, 3, 3, 2, 1, config=config), TS.nn.BatchNorm(3))
    net = pickle.loads(pickle.dumps(trained_looking(net))).to("cuda")
    x = some_tensor(TS, "cuda", None)
    expected = net[1](net[0](x)).F
    monkeypatch.delattr(F, "batch_norm")
    with mmvoxel.replace_ops("torchsparse==2.1"):
        fake_gpu.reset()
        found = net(TS.SparseTensor(x.F, x.C)).F
        assert fake_gpu.waits == 2, fake_gpu.torch_waits
        assert net(TS.SparseTensor(x.F[:0], x.C[:0])).F.shape == (0, 3)
    assert_close(found, expected)


@pytest.mark.parametrize(
    "version, code, words",
    [
        ("1.4", "TS.backends", "use the target torchsparse==2.0"),
        ("2.0", "TS.nn.functional.conv_config", "use the target torchsparse==2.1"),
        ("1.4", "TS.nn.Conv3d(3, 3, 3, 1, 0)", "use the target torchsparse==2.1"),
        ("1.4", "x._caches = None", "use the target torchsparse==2.1"),
        ("2.0", "x.spatial_range = (1, 9, 9, 9)", "use the target torchsparse==2.1"),
        ("2.1", "x.cmaps = {}", "use the target torchsparse==1.4"),
        ("2.1", "TS.nn.Conv3d(3, 3, 3, 1, 1, True)", "use the target torchsparse==1.4"),
        ("2.0", "TS.nn.Conv3d(1, 1, config={'kmap_mode': 'grid'})(x)", "only 'hashmap'"),
        ("2.1", "TS.nn.Conv3d(1, 1, 2, 2, config={'kmap_mode': 'grid'})(x)", "must be one of"),
        ("2.1", "TS.nn.functional.conv_config.get_default_conv_config().kmap = 1", "has no kmap"),
        ("2.1", "TS.nn.Conv3d(1, 1, 2, 2, transposed=True, generative=True)(x)", "'hashmap'"),
        ("2.1", "x.dense()", "needs a tensor with a spatial_range"),
        ("2.1", "x.spatial_range = (1, 2, 2, 2); x.dense()", "outside the dense shape"),
    ],
)
def test_the_wrong_version_or_setting_is_named(library, version, code, words):
    TS = library(version)
    with pytest.raises(Exception, match=words):
        exec(code, dict(TS=TS, x=along_x(TS, 0, 2)))
