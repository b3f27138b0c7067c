"""Rows that share a cell, the maximum of negatives, and cells that are edited in place."""

import contextlib
import copy
import math

import pytest
import torch
from torch import nn

from mmvoxel import sparse
from mmvoxel.standins.packages.minkowski import tensors as minkowski
from mmvoxel.standins.packages.minkowski import windows
from mmvoxel.standins.packages.spconv import layers as spconv
from mmvoxel.standins.packages.torchsparse import v1_4 as torchsparse
from sparse_cases import BEYOND_SPCONV, LAYERS, dense_layer, densely, random_input, rows_of
from support import assert_close, assert_same, trained_looking

MODES = [contextlib.nullcontext, torch.inference_mode]


@torch.no_grad()
def test_identity_layers_leave_rows_that_share_a_cell_as_they_are(device):
    features, cells = torch.tensor([[1.0], [0]]).to(device), torch.ones(2, 4).int().to(device)
    identity = torch.eye(27)[13].to(device)
    ours, theirs = sparse.SubMConv3d(1, 1, 3, bias=False), torchsparse.Conv3d(1, 1, 3)
    ours.to(device).weight.view(-1).copy_(identity)
    theirs.to(device).kernel.view(-1).copy_(identity)
    x = sparse.SparseConvTensor(features, cells, [4] * 3, 2)
    y = torchsparse.SparseTensor(features, cells)
    for _ in range(3):
        x, y = ours(x), theirs(y)
        assert x.features.tolist() == y.F.tolist() == [[1], [0]]


@pytest.mark.parametrize("name", ["subm", "subm, even", "subm, 2d"])
def test_such_a_row_reads_itself_and_the_sums_of_the_cells_around(device, name):
    (conv,) = {**LAYERS, **BEYOND_SPCONV}[name](sparse)
    norm = trained_looking(nn.BatchNorm1d(conv.out_channels))
    net = sparse.SparseSequential(conv, norm, nn.ReLU()).to(device)
    x = random_input(conv, device=device, repeats=30)
    centre = conv.weight[(slice(None), *(size // 2 for size in conv.kernel_size))].cpu().double()
    others_in_cell = rows_of(densely(x), x) - x.features.cpu().double()
    sums = rows_of(dense_layer(conv, densely(x)), x) - others_in_cell @ centre.T
    sums = sums.float().to(device) + (0 if conv.bias is None else conv.bias)
    found, expected = net(x).features, norm(sums).relu()
    assert_close(found, expected)
    leaves, upstream = [x.features, *net.parameters()], torch.randn_like(found)
    for pair in zip(*(torch.autograd.grad(y, leaves, upstream) for y in (found, expected))):
        assert_close(*pair, 1e-4)


@pytest.mark.parametrize(
    "library, maxima, gradient",
    [
        (sparse, [3, -2, -math.inf], [0, 0, 1, 1, 0, 0, 1]),
        (spconv, [3, 0, 0], [0, 1, 1, 0, 0, 0, 0]),
    ],
)
def test_only_the_stand_ins_maximum_has_a_floor(device, library, maxima, gradient):
    cells = [[0, 0], [0, 1], [0, 0], [2, 2], [2, 3], [3, 3], [4, 4]]
    values = torch.tensor([1, 3, 3, -2, -5, math.nan, -math.inf]).to(device).requires_grad_()
    indices = nn.functional.pad(torch.tensor(cells), (1, 0)).to(device)
    pooled = library.SparseMaxPool2d(2)(
        sparse.SparseConvTensor(values[:, None], indices, [6, 6], 1)
    )
    assert pooled.features[:, 0].tolist() == maxima
    assert torch.autograd.grad(pooled.features.sum(), values)[0].tolist() == gradient


def _in_torchsparse():
    def make(features, cells):
        return torchsparse.SparseTensor(features, nn.functional.pad(cells, (0, 1)))

    down = torchsparse.Conv3d(2, 2, 2, 2), torchsparse.Conv3d(2, 2, 2, 2)
    up = [torchsparse.Conv3d(2, 2, 2, 2, transposed=True) for _ in down]
    return make, nn.Sequential(torchsparse.Conv3d(2, 2, 3), *down, *up), slice(0, 3)


def _in_minkowski():
    def make(features, cells):
        return minkowski.SparseTensor(features, nn.functional.pad(cells, (1, 0)))

    same = windows.MinkowskiConvolution(2, 2, 3, dimension=3)
    down = [windows.MinkowskiConvolution(2, 2, 2, 2, dimension=3) for _ in range(2)]
    up = [windows.MinkowskiConvolutionTranspose(2, 2, 2, 2, dimension=3) for _ in down]
    return make, nn.Sequential(same, *down, *up), slice(1, 4)


def _rows():
    cells = (torch.rand(6, 6, 6) < 0.3).nonzero().int()
    return torch.randn(len(cells), 2), cells


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("library", [_in_torchsparse, _in_minkowski])
def test_cells_that_are_edited_in_place_get_new_tables(library, mode):
    make, net, axes = library()
    with mode():
        features, cells = _rows()
        x = make(features, cells)
        for _ in range(2):
            net(x)
            x.C[:, axes][:, 0] *= 2
            fresh = make(features, x.C[:, axes].clone())
            for depth in range(1, len(net) + 1):
                found, expected = net[:depth](x), net[:depth](fresh)
                assert_same([found.F, found.C], [expected.F, expected.C])


@pytest.mark.parametrize("library", [_in_torchsparse, _in_minkowski])
def test_a_copy_is_not_taken_for_an_edit(library):
    make, net, _ = library()
    with torch.no_grad():
        coarse = net[:3](make(*_rows()))
        assert_same(net[3:](copy.deepcopy(coarse)).F, net[3:](coarse).F)


@pytest.mark.parametrize("mode", MODES)
def test_torchsparse_cannot_undo_a_layer_whose_cells_were_edited(mode):
    make, net, _ = _in_torchsparse()
    with mode():
        x = make(*_rows())
        coarse = net[1](x)
        expected = coarse.C.clone()
        coarse.C[:, 0] += 2
        with pytest.raises(ValueError, match="edited in place"):
            net[-1](coarse)
        assert_same(net[1](x).C, expected)


def test_minkowski_refuses_an_edit_that_repeats_a_cell():
    make, net, _ = _in_minkowski()
    x = make(*_rows())
    x.C[1] = x.C[0].clone()
    with pytest.raises(ValueError, match="edited in place, and now repeat a cell"):
        net(x)


def test_minkowskis_global_pools_see_a_sample_that_an_edit_adds():
    make, _, _ = _in_minkowski()
    x = make(*_rows())
    assert len(x.decomposed_features) == 1
    x.C[:5, 0] = 1
    assert [len(each) for each in x.decomposed_features] == [len(x) - 5, 5]


@pytest.mark.needs("mmcv._ext")
def test_mmcvs_own_python_ignores_the_padding_of_a_1x1_layer():
    """Weights were trained so, and no compiled function is called that a stand-in could mend."""
    import mmcv.ops

    import mmvoxel

    x = mmcv.ops.SparseConvTensor(torch.ones(1, 2), torch.zeros(1, 4).int(), [4, 4, 4], 1)
    with mmvoxel.replace_ops("mmcv"):
        assert mmcv.ops.SparseConv3d(2, 2, 1, padding=1)(x).spatial_shape == [4, 4, 4]
    ours = sparse.SparseConvTensor(x.features, x.indices, [4, 4, 4], 1)
    assert sparse.SparseConv3d(2, 2, 1, padding=1)(ours).spatial_shape == [6, 6, 6]
