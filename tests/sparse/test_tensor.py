import numpy as np
import pytest
import torch

from mmvoxel import sparse
from mmvoxel.sparse import SparseConvTensor
from sparse_cases import densely, random_input
from support import assert_close, assert_same

CONV = sparse.SubMConv3d(4, 4, 3)


@pytest.mark.parametrize("repeats", [0, 20])
def test_dense_in_both_layouts_with_its_gradient(device, repeats):
    x = random_input(CONV, device=device, repeats=repeats)
    first, last, expected = x.dense(), x.dense(channels_first=False), densely(x)
    assert first.is_contiguous() and last.is_contiguous()
    assert_close(first, expected)
    assert_same(last.movedim(-1, 1), first)
    assert_close(*(torch.autograd.grad(y.square().sum(), x.features)[0] for y in (first, expected)))


def test_from_dense_keeps_the_cells_that_are_not_all_zero():
    volume = torch.randn(2, 5, 6, 3) * (torch.rand(2, 5, 6, 3) < 0.2)
    x = SparseConvTensor.from_dense(volume)
    assert len(x.indices) == (volume != 0).any(3).sum() < 60
    assert_same(x.dense(False), volume)


@pytest.mark.parametrize("shape", [np.array([3, 4]), torch.tensor([3, 4]), torch.Size([3, 4])])
def test_sizes_come_as_detectors_pass_them(shape):
    x = SparseConvTensor(torch.ones(1, 2), torch.tensor([[1, 2, 3]]), shape, torch.tensor(2))
    assert (x.spatial_shape, x.batch_size, x.spatial_size) == ([3, 4], 2, 12)
    assert x.indices.dtype == torch.int32 and x.dense()[1, :, 2, 3].tolist() == [1, 1]


def test_features_are_replaced_in_a_copy_or_assigned_in_place():
    x = random_input(CONV)
    doubled = x.replace_feature(2 * x.features)
    assert doubled.indices is x.indices and doubled.indice_dict is x.indice_dict
    assert_same((x + x).features, doubled.features)
    x.features = doubled.features
    assert_same(CONV(x).features, CONV(doubled).features)


def test_indices_changed_in_place_are_read_again():
    x = random_input(CONV, 0.5)
    CONV(x)
    x.indices.data[:, 1:] *= 2
    x.spatial_shape = [2 * size for size in x.spatial_shape]
    assert_close(CONV(x).features, x.features @ CONV.weight[:, 1, 1, 1].T + CONV.bias)


def test_tensors_on_other_cells_are_not_added():
    x = random_input(CONV)
    moved = SparseConvTensor(x.features, x.indices.flip(0), x.spatial_shape, 2)
    with pytest.raises(ValueError, match="different indices"):
        x + moved


@pytest.mark.parametrize(
    "changes, error, message",
    [
        (dict(indices=torch.zeros(2, 4)), TypeError, "indices has dtype torch.float32"),
        (dict(indices=torch.zeros(2, 3).int()), ValueError, r"\(2, 3\), but it must be \(2, 4\)"),
        (dict(indices=torch.full((2, 4), 2**40)), ValueError, "must fit in int32"),
        (dict(features=torch.ones(3, 1)), ValueError, r"must be \(3, 4\)"),
        (dict(spatial_shape=[4]), ValueError, "2 or 3 sizes"),
        (dict(spatial_shape=[4, 0, 4]), ValueError, r"spatial_shape is \[4, 0, 4\]"),
        (dict(batch_size=1.5), ValueError, "batch_size is 1.5"),
        (dict(benchmark=True), ValueError, "torch.profiler"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    good = dict(features=torch.ones(2, 1), indices=torch.zeros(2, 4).int(), spatial_shape=[4] * 3)
    with pytest.raises(error, match=message):
        SparseConvTensor(**{"batch_size": 1, **good, **changes})


@pytest.mark.parametrize("index", [(2, 0, 0, 0), (-1, 0, 0, 0), (0, 7, 0, 0), (0, 0, 0, -(2**31))])
@pytest.mark.parametrize("use", ["subm", "pool", "dense"])
def test_an_index_outside_the_batch_or_the_shape_is_named(device, index, use):
    x = random_input(CONV, device=device)
    x.indices[[5, 9]] = torch.tensor(index, dtype=torch.int32, device=device)
    uses = dict(subm=sparse.SubMConv3d(4, 4, 3).to(device), pool=sparse.SparseMaxPool3d(2))
    with pytest.raises(ValueError, match=rf"row 5 has the index \{index}".replace(")", r"\)")):
        uses.get(use, SparseConvTensor.dense)(x)


def test_layers_with_no_key_share_a_map_until_the_cells_or_the_kernel_change(monkeypatch):
    built, build = [], sparse.SparseConvTensor._layer_map
    monkeypatch.setattr(
        sparse.SparseConvTensor, "_layer_map", lambda *given: built.append(1) or build(*given)
    )
    conv, wider = (sparse.SubMConv2d(1, 1, size, bias=False) for size in (3, 5))
    torch.nn.init.ones_(conv.weight)
    cells = torch.tensor([[0, 0, 0], [0, 0, 1]]).int()
    x = conv(conv(sparse.SparseConvTensor(torch.ones(2, 1), cells, [9, 9], 1)))
    assert len(built) == 1 and x.features.tolist() == [[4], [4]]
    wider(x)
    x.indices[1, 2] = 5
    assert conv(x).features.tolist() == [[4], [4]] and len(built) == 3
