import copy
import doctest
import pickle
from collections import OrderedDict

import pytest
import torch
from torch import nn

from mmvoxel import sparse
from mmvoxel.sparse import SparseConv3d, SparseInverseConv3d, SparseSequential, SubMConv3d
from sparse_cases import LAYERS, random_input
from support import assert_close, assert_same


def subm(key="a", kernel=3):
    return SubMConv3d(4, 4, kernel, indice_key=key)


def down(key="d"):
    return SparseConv3d(4, 4, 3, 2, indice_key=key)


def test_the_packages_example_runs():
    assert doctest.testmod(sparse) == (0, 6)


def test_a_key_shares_one_table_downstream_only():
    x = random_input(subm())
    first = subm()(x)
    assert subm()(first).find_indice_pair("a") is first.find_indice_pair("a") is not None
    assert x.indice_dict == {} and subm(None)(x).indice_dict == {}


@pytest.mark.parametrize(
    "layers, message",
    [
        (
            [subm(), subm(kernel=5)],
            r"'a' belongs to a submanifold layer with kernel_size=\[3, 3, 3\]",
        ),
        ([subm(), down("a")], "'a' belongs to a submanifold .* but this is a regular"),
        ([subm(), down(), subm()], r"made indice_key 'a' read \d+ rows .* other indices"),
        ([down(), down()], "made indice_key 'd' read"),
        ([down(), SparseInverseConv3d(4, 4, 3, "e")], r"no earlier layer made .*'e'.*\['d'\]"),
        ([subm(), SparseInverseConv3d(4, 4, 3, "a")], "needs one that makes new cells"),
        ([down(), SparseInverseConv3d(4, 4, 2, "d")], r"with kernel_size=\[2, 2, 2\]"),
        ([down(), down("e"), SparseInverseConv3d(4, 4, 3, "d")], "made indice_key 'd' gave"),
        ([down(), down("e"), down("f")], r"turns spatial_shape \[1, 2, 1\] into \[0, 0, 0\]"),
        ([subm(), SubMConv3d(5, 4, 3)], "4 features a row.*in_channels=5"),
        ([subm(), sparse.SubMConv2d(4, 4, 3)], "takes 2 axes"),
    ],
)
def test_a_wrong_key_or_input_is_named(layers, message):
    with pytest.raises(ValueError, match=message):
        SparseSequential(*layers)(random_input(layers[0]))


def test_a_key_is_refused_once_its_indices_were_cut_in_place():
    x = subm()(random_input(subm()))
    x.features, x.indices.data = x.features[:5], x.indices[:5]
    with pytest.raises(ValueError, match="other indices: 5 rows"):
        subm()(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_indices_edited_in_place_get_a_new_table(mode):
    conv = sparse.SubMConv3d(5, 5, 3, indice_key="key")
    with mode():
        x = conv(random_input(conv))
        x.indices.copy_(x.indices.roll(1, 0))
        fresh = sparse.SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, 2)
        assert torch.equal(conv(x).features, conv(fresh).features)
        x.indices[0, 1] = 99
        with pytest.raises(ValueError, match="outside a batch"):
            conv(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_layer_whose_indices_were_edited_cannot_be_undone(mode):
    down, up = LAYERS["inverse"](sparse)
    with mode(), pytest.raises(ValueError, match="edited in place"):
        x = down(random_input(down))
        x.indices[:, 1:] //= 2
        up(x)


def test_a_clone_of_the_indices_stays_the_callers_own():
    conv = sparse.SubMConv3d(5, 5, 3, indice_key="key")
    x = conv(random_input(conv))
    x.indices = x.indices.clone()
    assert conv(x).indices is x.indices


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_deep_copy_is_no_edit(mode):
    conv, (down, up) = sparse.SubMConv3d(6, 6, 3, indice_key="key"), LAYERS["inverse"](sparse)
    with mode():
        x = random_input(conv)
        for first, second in ((conv, conv), (down, up)):
            assert torch.equal(second(copy.deepcopy(first(x))).features, second(first(x)).features)


def test_a_key_is_refused_on_as_many_other_rows():
    x = subm()(random_input(subm()))
    x.indices = x.indices.flip(0)
    with pytest.raises(ValueError, match="other indices"):
        subm()(x)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: SparseConv3d(4, 4, (3, 3)), r"kernel_size is \(3, 3\), but it must be 3 whole"),
        (lambda: SparseConv3d(4, 4, 3, 0), "stride is 0"),
        (lambda: SparseConv3d(4, 4, 3, padding="same"), "padding is 'same'"),
        (lambda: SparseConv3d(4, 4, 3, groups=2), "groups is 2"),
        (lambda: SparseConv3d(0, 4, 3), "in_channels is 0"),
        (lambda: SparseConv3d(4, 2**16 + 1, 1), "limit of 65,536"),
        (lambda: SparseConv3d(4, 4, 17), "limit of 4,096 taps"),
        (lambda: SparseInverseConv3d(4, 4, 3, None), "indice_key is None"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_sizes_past_the_limits_are_refused_before_any_memory_is_taken():
    features, indices = torch.ones(2**19, 1), torch.zeros(2**19, 4, dtype=torch.int32)
    with pytest.raises(ValueError, match=r"limit of 2\^62 cells"):
        SubMConv3d(1, 1, 3)(sparse.SparseConvTensor(features, indices, [2**30] * 3, 1))
    with pytest.raises(ValueError, match=r"524288 rows could make more than the limit of 2\^30"):
        SparseConv3d(1, 1, 16)(sparse.SparseConvTensor(features, indices, [2**15] * 3, 1))


def test_a_weight_of_another_shape_never_reaches_the_kernel():
    conv = subm()
    conv.weight.data = torch.zeros(4, 3, 3, 1, 4)
    with pytest.raises(ValueError, match=r"weight has shape \(4, 3, 3, 1, 4\)"):
        conv(random_input(conv))


@pytest.mark.parametrize("kernel", [1, 3])
def test_mmcvs_weight_layout_loads(kernel):
    conv, in_mmcv = SubMConv3d(4, 6, kernel, bias=False), torch.randn(kernel, kernel, kernel, 4, 6)
    conv.load_state_dict({"weight": in_mmcv})
    x = sparse.SparseConvTensor(torch.randn(1, 4), torch.zeros(1, 4).int(), [2] * 3, 1)
    assert_close(conv(x).features, x.features @ in_mmcv[(kernel // 2,) * 3])


def test_strided_features_and_gradients_are_taken(device):
    conv = subm().to(device)
    x = random_input(conv, device=device)
    wide = torch.cat([x.features, x.features], 1)
    # The second is contiguous, but starts between two of the kernel's 16-byte chunks.
    views = wide[:, 4:], torch.cat([wide[0, :1], x.features.flatten()])[1:].view(-1, 4)
    results = [conv(x.replace_feature(each)).features for each in (x.features, *views)]
    gradients = [torch.autograd.grad(y.sum(), conv.weight)[0] for y in results]
    assert_same(results[1:], results[:1] * 2)
    assert_same(gradients[1:], gradients[:1] * 2)


def test_a_sequence_is_built_as_spconvs_and_may_end_in_dense_modules():
    class ToDense(sparse.SparseModule):
        def forward(self, x):
            return x.dense()

    net = SparseSequential(OrderedDict(conv=subm()), act=nn.Tanh())
    net.add(ToDense())
    net.add(nn.Conv3d(4, 2, 1), "head")
    assert (len(net), list(dict(net.named_children()))) == (4, ["conv", "act", "2", "head"])
    x = random_input(net[0])
    assert_same(net(x), net.head(net[0](x).dense().tanh()))
    for twin in (copy.deepcopy(net[:2]), pickle.loads(pickle.dumps(net[:2]))):
        assert_same(twin(x).features, net[:2](x).features)
    with pytest.raises(ValueError, match="already a module named 'act'"):
        net.add(nn.ReLU(), "act")


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.SyncBatchNorm])
def test_a_batch_norm_trains_on_one_row_or_none(device, norm, statistics, rows):
    net = SparseSequential(subm(), norm(4, track_running_stats=statistics), nn.Linear(4, 3)).to(
        device
    )
    features, indices = torch.randn(rows, 4, device=device), torch.zeros(rows, 4, device=device)
    output = net(sparse.SparseConvTensor(features, indices.int(), [2] * 3, 1)).features
    output.sum().backward()
    assert output.shape == (rows, 3) and net[1].training
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())
    assert not statistics or net[1].running_var.tolist() == [1] * 4
