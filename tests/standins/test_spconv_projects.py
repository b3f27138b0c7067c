"""What TRELLIS, Cylinder3D, SphereFormer and Pointcept ask of spconv."""

import copy
import importlib
import pickle
import sys

import pytest
import torch
from torch import nn

import mmvoxel
from mmvoxel import sparse
from mmvoxel._native.tracing import HAS_TORCH_LIBRARY
from mmvoxel.layers.sparse_blocks import EncoderSubMConv
from mmvoxel.ops import convolution
from mmvoxel.standins.packages.spconv import SPCONV, layers, tensor, version1
from sparse_cases import random_input
from support import assert_close, assert_same

VARIABLE = "SPCONV_SAVED_WEIGHT_LAYOUT"


@pytest.fixture
def spconv(monkeypatch):
    for name in SPCONV.choosers:  # another test may have imported mmdet3d
        monkeypatch.delitem(sys.modules, name, raising=False)
    with mmvoxel.replace_ops("spconv"):
        yield importlib.import_module("spconv")


def input_for(layer, **options):
    x = random_input(layer, **options)
    return tensor.SparseConvTensor(x.features, x.indices, x.spatial_shape, 2)


def test_features_assigned_under_their_private_name_are_the_ones_convolved(spconv):
    conv = spconv.pytorch.SubMConv3d(8, 3, 3)
    x = input_for(conv)
    other = torch.randn_like(x.features)
    expected = conv(x.replace_feature(other)).features
    x._features = other.view(-1, 2, 4)
    assert x.features.shape[1:] == (2, 4)
    with pytest.raises(ValueError, match="features"):
        conv(x)
    x._features = other
    y = conv(x)
    assert isinstance(y, spconv.pytorch.SparseConvTensor)
    assert_same(y._features, expected)


@pytest.mark.parametrize(
    "name, value",
    [
        ("benchmark", True),
        ("benchmark_record", {"layer": 1}),
        ("_timer", abs),
        ("thrust_allocator", abs),
        ("int8_scale", 0.5),
        ("output_padding", [0, 1, 0]),
        ("act_type", "ReLU"),
    ],
)
def test_an_attribute_that_would_be_ignored_can_be_copied_but_not_set(spconv, name, value):
    conv = spconv.pytorch.SparseConvTranspose3d(2, 3, 3)
    owner = conv if name in ("output_padding", "act_type") else input_for(conv)
    setattr(
        copy.deepcopy(conv) if owner is conv else owner.shadow_copy(), name, getattr(owner, name)
    )
    with pytest.raises(NotImplementedError, match=f"{name} is .* cannot honour"):
        setattr(owner, name, value)


@pytest.mark.parametrize("by_torch", [False, True])
def test_spconvs_switch_for_tf32_decides_once_it_is_set(spconv, allow_tf32, by_torch):
    allow_tf32(by_torch)
    assert convolution.allows_tf32() == by_torch
    spconv.constants.SPCONV_ALLOW_TF32 = not by_torch
    try:
        assert convolution.allows_tf32() != by_torch
        assert torch.backends.cuda.matmul.allow_tf32 == by_torch
    finally:
        spconv.constants.SPCONV_ALLOW_TF32 = None


def pairs_by_cell(data):
    """Libraries order their output rows, and each tap's pairs, differently."""
    cells = data.out_indices.tolist()
    return [
        sorted((i, cells[o]) for i, o in data.indice_pairs[:, tap, :count].T.tolist())
        for tap, count in enumerate(data.indice_pair_num.tolist())
    ]


@pytest.mark.parametrize(
    "name, repeats", [("SubMConv3d", 0), ("SparseConv3d", 0), ("SparseConv3d", 9)]
)
def test_the_stored_pairs_give_the_layers_result(spconv, name, repeats):
    conv = getattr(spconv.pytorch, name)(2, 3, (3, 1, 3), 2, bias=False, indice_key="key")
    x = input_for(conv, repeats=repeats)
    y = conv(x)
    data, weights = y.indice_dict["key"], conv.weight.flatten(1, 3).permute(1, 2, 0)
    found = torch.zeros_like(y.features)
    for tap, count in enumerate(data.indice_pair_num):
        inputs, outputs = data.indice_pairs[:, tap, :count].long()
        found.index_add_(0, outputs, x.features[inputs] @ weights[tap])
        assert (data.indice_pairs[:, tap, count:] == -1).all()
        assert_same(data.pair_bwd[tap, inputs].long(), outputs)
        assert repeats or torch.equal(data.pair_fwd[tap, outputs].long(), inputs)
    assert_close(found, y.features)
    assert (data.is_subm, data.ksize) == (conv.subm, [3, 1, 3])
    with pytest.raises(AttributeError):
        data.indice_pairs = None


@pytest.mark.needs("spconv")
def test_the_pairs_and_the_rows_away_from_repeated_cells_are_real_spconvs(threads):
    import spconv.pytorch as real

    threads(1)  # its CPU scatter races
    for name, kernel, repeats in [
        ("SparseConv3d", 2, 9),
        ("SubMConv3d", 3, 0),
        ("SubMConv3d", 3, 9),
    ]:
        ours, theirs = (
            kind(2, 3, kernel, 2, indice_key="key")
            for kind in (layers.LAYERS[name], getattr(real, name))
        )
        ours.load_state_dict(theirs.state_dict())
        x = input_for(ours, repeats=repeats)
        with torch.no_grad():
            found = (
                ours(x),
                theirs(real.SparseConvTensor(x.features, x.indices, x.spatial_shape, 2)),
            )
        if not ours.subm:
            assert pairs_by_cell(found[0].indice_dict["key"]) == pairs_by_cell(
                found[1].indice_dict["key"]
            )
            continue
        cells = x.indices * torch.tensor([9, 1, 1, 1])
        distances = (cells[:, None] - cells).abs().amax(2)
        is_away = ~(distances[:, (distances == 0).sum(0) > 1] <= 1).any(1)
        assert is_away.sum() > 100
        assert_close(found[0].features[is_away], found[1].features[is_away])


def test_in_spconv_1_the_first_layer_with_a_key_fixes_the_kernel(spconv):
    """Also for a layer beside it, and for a kernel with more taps, whose first ones are used."""
    first, *others = (
        spconv.SubMConv3d(4, 4, kernel, indice_key="key", use_hash=True)
        for kernel in [(1, 3, 3), (3, 1, 3), 3]
    )
    x = input_for(first)
    first(x)
    for conv in others:
        acts_as = sparse.SubMConv3d(4, 4, (1, 3, 3))
        used = conv.weight.flatten(0, 2)[:9].view(1, 3, 3, 4, 4)
        acts_as.load_state_dict({"weight": used, "bias": conv.bias})
        found, expected = conv(x).features, acts_as(x).features
        assert_close(found, expected)
        (found.square().sum() + expected.square().sum()).backward()
        by_tap = conv.weight.grad.flatten(0, 2)
        assert_close(by_tap[:9], acts_as.weight.grad.movedim(0, -1).flatten(0, 2))
        assert not by_tap[9:].any()
    for refused in (
        spconv.SubMConv3d(4, 4, (1, 1, 3), indice_key="key"),
        spconv.pytorch.SubMConv3d(4, 4, 3, indice_key="key"),
    ):
        with pytest.raises(ValueError, match="belongs to a submanifold layer"):
            refused(x)


@pytest.mark.parametrize("kernel", [1, 3])
def test_spconv_1s_layers_have_its_weights_and_load_spconv_2s(spconv, kernel):
    old, new = spconv.SubMConv3d(4, 6, kernel), spconv.pytorch.SubMConv3d(4, 6, kernel)
    old.load_state_dict(new.state_dict())
    assert old.weight.shape == (kernel, kernel, kernel, 4, 6)
    x = input_for(old)
    assert_close(pickle.loads(pickle.dumps(old))(x).features, new(x).features)


def test_spconv_1s_defaults(spconv):
    x = input_for(spconv.SubMConv3d(2, 2, 1))
    assert spconv.SparseMaxPool3d(2)(x).spatial_shape == [6, 11, 8]
    assert spconv.SparseConv3d(2, 2, 1, stride=2)(x).indices is x.indices
    conv, before = spconv.SubMConv3d(2, 3, 3), x.features
    y = spconv.SparseSequential(nn.ReLU(), conv, nn.Tanh())(x)
    assert_same(x.features, before.relu())
    assert_same(y.features, conv(x).features.tanh())


SAVED_AS = {
    "KRSC": lambda weight: weight,
    "RSKC": lambda weight: weight.movedim(0, -2),
    "RSCK": lambda weight: weight.movedim(0, -1),
}


def assert_loads(net, layouts):
    weights = [torch.randn_like(each.weight) for each in net]
    saved = [SAVED_AS[layout](weight) for layout, weight in zip(layouts, weights)]
    net.load_state_dict({f"{at}.weight": each for at, each in enumerate(saved)})
    assert_same([each.weight.detach() for each in net], weights)


def chain(kind, *widths, **options):
    pairs = zip(widths, widths[1:])
    return nn.Sequential(*(kind(*each, 3, bias=False, **options) for each in pairs))


@pytest.mark.parametrize("kind", [sparse.SubMConv3d, layers.LAYERS["SubMConv3d"]])
@pytest.mark.parametrize("layouts", ["RSKC RSKC", "RSCK RSCK", "KRSC RSKC", "RSKC KRSC"])
def test_an_earlier_weight_tells_a_square_ones_layout(kind, layouts):
    assert_loads(chain(kind, 2, 4, 4), layouts.split())


@pytest.mark.parametrize("layout", ["RSKC", "RSCK"])
def test_a_square_weight_alone_is_refused_until_its_layout_is_named(monkeypatch, layout):
    assert_loads(chain(sparse.SubMConv3d, 2, 4), [layout])  # another load tells nothing
    nets = [
        chain(layers.LAYERS["SubMConv3d"], 4, 4),
        chain(sparse.SubMConv3d, 4, 4, algo=layers.ConvAlgo.Native),
    ]
    monkeypatch.setattr(layers.SparseModule, "_version", 1, raising=False)  # as without mmdet3d
    for net in nets:
        with pytest.raises(ValueError, match=f"0.weight has shape .* Set {VARIABLE}=RSKC"):
            assert_loads(net, [layout])
    monkeypatch.setenv(VARIABLE, layout)
    for net in nets:
        assert_loads(net, [layout])
    monkeypatch.setenv(VARIABLE, "HWIO")
    with pytest.raises(ValueError, match="must be one of KRSC"):
        assert_loads(nets[0], [layout])


@pytest.mark.parametrize("layouts", ["KRSC KRSC KRSC", "RSCK RSCK RSCK"])
def test_the_variable_does_not_overrule_what_the_shapes_show(monkeypatch, layouts):
    monkeypatch.setenv(VARIABLE, "RSKC")  # left from loading another checkpoint
    assert_loads(chain(sparse.SubMConv3d, 2, 4, 4, 3), layouts.split())


@pytest.mark.parametrize("widths", [(2, 4, 4), (2, 4, 3, 3)])
@pytest.mark.parametrize("layout", SAVED_AS)
@pytest.mark.parametrize("kind", [version1.LAYERS["SubMConv3d"], EncoderSubMConv])
def test_a_layer_in_mmcvs_layout_loads_every_layout(kind, layout, widths):
    net, weights = chain(kind, *widths), chain(sparse.SubMConv3d, *widths).state_dict()
    net.load_state_dict({key: SAVED_AS[layout](x) for key, x in weights.items()})
    assert_same([x.weight.detach() for x in net], [*map(SAVED_AS["RSCK"], weights.values())])


def test_a_model_with_both_layouts_loads_its_own_weights():
    net, other = (
        nn.Sequential(sparse.SubMConv3d(2, 3, 3), *chain(EncoderSubMConv, 3, 3)) for _ in "ab"
    )
    net.load_state_dict(other.state_dict())
    assert_same([*net.state_dict().values()], [*other.state_dict().values()])


def test_spconv_1_refuses_a_weight_that_was_trained_with_the_stride_that_it_ignores(spconv):
    old, new = (each.SparseConv3d(4, 6, 1, stride=2) for each in (spconv, spconv.pytorch))
    old.load_state_dict(old.state_dict())
    with pytest.raises(ValueError, match="take this layer from spconv"):
        old.load_state_dict(new.state_dict())


def test_our_own_layer_takes_a_square_weight_alone_for_mmcvs():
    assert_loads(chain(sparse.SubMConv3d, 4, 4), ["RSCK"])


@pytest.mark.skipif(not HAS_TORCH_LIBRARY, reason="needs torch 2.4")
@pytest.mark.slow
def test_the_stand_in_compiles(spconv):
    library = spconv.pytorch
    net = library.SparseSequential(*(library.SubMConv3d(3, 3, 3, indice_key="key") for _ in "ab"))
    x = input_for(net[0])

    def run(features, indices):
        return net(tensor.SparseConvTensor(features, indices, [7, 12, 9], 2)).features

    compiled = torch.compile(run, backend="eager", fullgraph=True)
    assert_close(compiled(x.features, x.indices), net(x).features)
