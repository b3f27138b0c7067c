import inspect

import pytest
import torch

from mmvoxel import sparse
from mmvoxel.standins.packages.spconv import layers as stand_in
from sparse_cases import LAYERS, random_input
from support import assert_close

pytestmark = pytest.mark.needs("spconv")


@pytest.fixture
def spconv(threads):
    import spconv.pytorch

    threads(1)  # its CPU scatter races
    return spconv.pytorch


def _sorted_rows(x):
    indices = x.indices.tolist()
    order = sorted(range(len(indices)), key=indices.__getitem__)
    return [indices[row] for row in order], x.features[order]


def _compare(spconv, name, device, **options):
    library = stand_in if "pool" in name else sparse  # only that keeps the floor of 0
    theirs, ours = (m.SparseSequential(*LAYERS[name](m)) for m in (spconv, library))
    ours.load_state_dict(theirs.state_dict())
    x = random_input(ours[0], device=device, **options)
    with torch.no_grad():
        found = ours.to(device)(x)
        wanted = theirs(
            spconv.SparseConvTensor(x.features.cpu(), x.indices.cpu(), x.spatial_shape, 2)
        )
    assert found.spatial_shape == list(wanted.spatial_shape)
    (our_cells, our_values), (cells, values) = _sorted_rows(found), _sorted_rows(wanted)
    assert our_cells == cells
    assert_close(our_values, values)
    assert_close(found.dense(), wanted.dense())


@pytest.mark.parametrize("name", LAYERS)
def test_its_state_dict_gives_its_result(spconv, device, name):
    _compare(spconv, name, device)


@pytest.mark.parametrize("name", ["halving", "transposed", "pool, overlapping"])
def test_repeated_cells_under_a_layer_that_makes_new_ones(spconv, device, name):
    _compare(spconv, name, device, repeats=30)


def test_rows_that_share_a_cell_each_have_their_own_centre_tap(spconv):
    theirs, ours = (m.SubMConv3d(2, 3, 3) for m in (spconv, sparse))
    ours.load_state_dict(theirs.state_dict())
    given = torch.randn(2, 2), torch.ones(2, 4).int(), [4, 4, 4], 2
    with torch.no_grad():
        wanted = theirs(spconv.SparseConvTensor(*given)).features
    assert_close(ours(sparse.SparseConvTensor(*given)).features, wanted)


@pytest.mark.parametrize("name", sorted({*sparse.__all__} - {"SparseSequential"}))
def test_each_class_has_its_arguments(spconv, name):
    ours, theirs = (
        [(each.name, each.default) for each in inspect.signature(cls.__init__).parameters.values()]
        for cls in (getattr(sparse, name), getattr(spconv, name))
    )
    assert ours == theirs


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_has_its_attributes(spconv, name):
    names = (
        "ndim in_channels out_channels kernel_size stride padding dilation output_padding groups"
    )
    names += " subm transposed inverse conv1x1 indice_key record_voxel_count name"
    for ours, theirs in zip(LAYERS[name](sparse), LAYERS[name](spconv)):
        for attribute in filter(lambda each: hasattr(theirs, each), names.split()):
            assert getattr(ours, attribute) == getattr(theirs, attribute), attribute


def test_the_voxel_count_is_recorded_under_its_name(spconv):
    theirs, ours = (m.SparseConv3d(3, 4, 3, 2, record_voxel_count=True) for m in (spconv, sparse))
    ours.load_state_dict(theirs.state_dict())
    counts = [len(ours(random_input(ours, density)).indices) for density in (0.3, 0.01)]
    assert ours.get_max_num_voxels().tolist() == [counts[0]]
