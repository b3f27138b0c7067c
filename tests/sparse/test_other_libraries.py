"""The stand-ins for TorchSparse and MinkowskiEngine, against dense torch."""

import copy
import importlib
import pickle

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.nn import functional as F

import mmvoxel
from mmvoxel._native import launch
from mmvoxel.sparse.fusion import conv_norm_act
from mmvoxel.standins.packages.minkowski import MINKOWSKI, manager
from support import assert_close, assert_same, trained_looking, undo_every_replacement

SIDE, SHIFT = 16, 8  # of the dense volume, and of its origin


@pytest.fixture(autouse=True)
def libraries():
    global ME, TS
    with mmvoxel.replace_ops("minkowski"), mmvoxel.replace_ops("torchsparse==1.4"):
        ME, TS = map(importlib.import_module, (MINKOWSKI.name, "torchsparse"))
        yield


def some_cells(count=90, axes=3, reach=4):
    """Distinct (sample, ...) rows around the origin, shuffled."""
    cells = torch.randint(-reach, reach, (count, 1 + axes))
    cells[:, 0] %= 2
    cells = cells.unique(dim=0).int()
    return cells[torch.randperm(len(cells))]


def tensor_of(library, cells, features):
    return (
        ME.SparseTensor(features, cells)
        if library == "ME"
        else TS.SparseTensor(features, cells.roll(-1, 1))
    )


def cells_of(x):
    return x.C if isinstance(x, ME.SparseTensor) else x.C.roll(1, 1)


def conv(library, size, stride=1, transposed=False, dilation=1, width=3, bias=True):
    if library == "TS":
        return TS.nn.Conv3d(width, width, size, stride, dilation, bias, transposed)
    kind = ME.MinkowskiConvolutionTranspose if transposed else ME.MinkowskiConvolution
    return kind(width, width, size, stride, dilation, bias, dimension=3)


def volume(x):
    dense = x.F.new_zeros(2, SIDE, SIDE, SIDE, x.F.shape[1])
    sample, *cell = cells_of(x).long().unbind(1)
    return dense.index_put((sample, *(each + SHIFT for each in cell)), x.F).movedim(-1, 1)


def read_at(dense, x):
    sample, *cell = cells_of(x).long().unbind(1)
    return dense.movedim(1, -1)[(sample, *(each + SHIFT for each in cell))]


def dense_conv(library, layer, x, size, transposed=False, dilation=1):
    """At every cell of stride 1. Each library has its order of taps, and its first offset.

    It is computed on the CPU, because cuDNN rounds to TF32.
    """
    dense, bias = volume(x).cpu(), layer.bias.view(3).cpu()
    weight = layer.kernel.view(size, size, size, 3, 3).cpu()
    weight = weight.transpose(0, 2) if library == "ME" or size % 2 else weight
    before = (size - 1) // 2 * (library == "TS" or size % 2) * dilation
    if transposed:
        spread = F.conv_transpose3d(dense, weight.permute(3, 4, 0, 1, 2), bias)
        return spread[:, :, before:, before:, before:].to(x.F.device)
    padded = F.pad(dense, [before, (size - 1) * dilation - before] * 3)
    return F.conv3d(padded, weight.permute(4, 3, 0, 1, 2), bias, dilation=dilation).to(x.F.device)


def assert_same_with_gradients(found, expected, leaves):
    gradient = torch.randn_like(expected)
    assert_close(found, expected)
    for pair in zip(
        *(torch.autograd.grad(x, leaves, gradient, retain_graph=True) for x in (found, expected))
    ):
        assert_close(*pair, 1e-4)


def some_tensor(library, device="cpu"):
    cells = some_cells()
    features = torch.randn(len(cells), 3).to(device).requires_grad_()
    return tensor_of(library, cells.to(device), features)


@pytest.mark.parametrize("library", ["ME", "TS"])
@pytest.mark.parametrize("size, stride", [(1, 1), (2, 1), (3, 1), (4, 1), (2, 2), (3, 2)])
def test_a_convolution_and_its_transpose_are_the_dense_ones(device, library, size, stride):
    x = some_tensor(library, device)
    down, up = (conv(library, size, stride, back).to(device) for back in (False, True))
    coarse = down(x)
    expected = read_at(dense_conv(library, down, x, size), coarse)
    assert_same_with_gradients(coarse.F, expected, [x.F, *down.parameters()])
    fine = up(coarse)
    assert_same(fine.C, x.C)
    expected = read_at(dense_conv(library, up, coarse, size, transposed=True), fine)
    assert_same_with_gradients(fine.F, expected, [x.F, *up.parameters()])


def as_set(cells):
    return set(map(tuple, cells.tolist()))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_minkowskis_strided_cells_are_the_floored_ones_whatever_the_kernel(size):
    x = some_tensor("ME")
    layer = conv("ME", size, 2)
    assert as_set(layer(x).C) == as_set(x.C - x.C % torch.tensor([1, 2, 2, 2]))
    assert (layer.kernel.shape, layer.bias.shape) == ((size**3, 3, 3), (1, 3))


def test_torchsparses_strided_cells_are_sorted_and_none_is_below_the_least():
    cells = torch.tensor([[1, -3, 1, 4], [0, 0, 2, 3]]).int()
    x = tensor_of("TS", cells, torch.ones(2, 3))
    assert conv("TS", 2, 2)(x).C.tolist() == [[0, 2, 2, 0], [-4, 0, 4, 1]]
    assert conv("TS", 3, 2)(x).C.tolist() == [[0, 2, 4, 0], [-2, 2, 4, 1]]
    assert [each.shape for each in conv("TS", 1).parameters()] == [(3, 3), (3,)]


@pytest.mark.parametrize("library, acts_as", [("ME", 2), ("TS", 1)])
def test_only_minkowski_dilates(library, acts_as):
    x, layer = some_tensor(library), conv(library, 3, dilation=2)
    assert_close(layer(x).F, read_at(dense_conv(library, layer, x, 3, dilation=acts_as), x))


def test_a_generative_layer_fills_every_cell_in_reach(device):
    coarse = conv("ME", 2, 2).to(device)(some_tensor("ME", device))
    layer = ME.MinkowskiGenerativeConvolutionTranspose(3, 3, 3, 2, bias=True, dimension=3).to(
        device
    )
    fine, dense = layer(coarse), dense_conv("ME", layer, coarse, 3, transposed=True)
    assert len(fine) == int((dense != layer.bias.view(3, 1, 1, 1)).any(1).sum())
    assert_same_with_gradients(fine.F, read_at(dense, fine), [coarse.F, layer.kernel])


def test_four_axes_are_a_sum_of_convolutions_in_three(device):
    cells = some_cells(200, 4, reach=2).to(device)
    features = torch.randn(len(cells), 3).to(device).requires_grad_()
    layer = ME.MinkowskiConvolution(3, 3, (1, 1, 3, 2), dimension=4).to(device)
    steps = (cells[None] - cells[:, None]).long()  # (output, input, column)
    is_under = (steps[..., :3] == 0).all(2) & (steps[..., 3].abs() <= 1) & (steps[..., 4] >> 1 == 0)
    taps = (steps[..., 3] + 1 + 3 * steps[..., 4]).clamp(0, 5)
    expected = torch.einsum("oi,ic,oicd->od", is_under.float(), features, layer.kernel[taps])
    assert_same_with_gradients(
        layer(ME.SparseTensor(features, cells)).F, expected, [features, layer.kernel]
    )


@pytest.mark.parametrize("kind", ["Max", "Avg", "Sum"])
@pytest.mark.parametrize("size, stride, before", [(2, 2, 0), (3, 2, 1), (3, 3, 0)])
def test_a_pool_takes_only_occupied_cells(device, kind, size, stride, before):
    x = some_tensor("ME", device)
    found = getattr(ME, f"Minkowski{kind}Pooling")(size, stride, dimension=3)(x)
    values, ones = (
        F.pad(volume(x.with_features(each)), [before, size] * 3) for each in (x.F, x.F * 0 + 1)
    )
    sums, counts = (F.avg_pool3d(each, size, 1) * size**3 for each in (values, ones))
    dense = dict(
        Max=F.max_pool3d(values - 99 * (1 - ones), size, 1),
        Avg=sums / counts.clamp(min=1),
        Sum=sums,
    )
    assert_same_with_gradients(found.F, read_at(dense[kind], found), [x.F])


def test_layers_on_whole_samples(device):
    x = some_tensor("ME", device)
    samples, other = x.C[:, 0].long(), tensor_of("TS", x.C, x.F)
    parts = [x.F[samples == each] for each in (0, 1)]
    means, maxima = (torch.stack([f(each, 0) for each in parts]) for f in (torch.mean, torch.amax))
    deviations = torch.stack([each.std(0, unbiased=False) for each in parts])
    group_norm = torch.zeros_like(x.F)
    for sample, part in enumerate(parts):
        group_norm[samples == sample] = F.group_norm(part.t()[None], 1)[0].t()
    for found, expected in [
        (ME.MinkowskiGlobalPooling()(x).F, means),
        (ME.MinkowskiGlobalMaxPooling()(x).F, maxima),
        (TS.nn.GlobalAvgPool()(other), means),
        (TS.nn.GlobalMaxPool()(other), maxima),
        (TS.nn.GroupNorm(1, 3).to(device)(other).F, group_norm),
        (
            ME.MinkowskiBroadcastMultiplication()(x, ME.MinkowskiGlobalPooling()(x)).F,
            x.F * means[samples],
        ),
        (ME.MinkowskiInstanceNorm(3).to(device)(x).F, (x.F - means[samples]) / deviations[samples]),
    ]:
        assert_same_with_gradients(found, expected, [x.F])
    assert_same(x.decomposed_features, parts)


def test_a_union_and_a_pruning_have_keys_of_their_own(device):
    a, cells = some_tensor("ME", device), some_cells().to(device)
    b = ME.SparseTensor(
        torch.randn(len(cells), 3).to(device).requires_grad_(),
        cells,
        coordinate_manager=a.coordinate_manager,
    )
    total = a + b
    assert as_set(total.C) == as_set(a.C) | as_set(b.C)
    assert_same_with_gradients(volume(total), volume(a) + volume(b), [a.F, b.F])
    layer = conv("ME", 2, 2).to(device)
    kept = ME.MinkowskiPruning()(a, a.C[:, 1] < 0)
    assert len(layer(a)) > len(layer(kept)) > 0 and len(a + kept) == len(a)
    with pytest.raises(ValueError, match="must have one key"):
        a += b
    with pytest.raises(ValueError, match="different coordinate managers"):
        a + some_tensor("ME", device)


def test_interpolation_counts_absent_corners_as_zero_or_shares_their_weight(device):
    x, places = some_tensor("ME", device), (torch.rand(50, 4) * 6 - 3).to(device)
    places[:, 0] = 1
    grid = ((places[:, 1:] + SHIFT) / (SIDE - 1) * 2 - 1).flip(1).view(1, 1, 1, -1, 3)
    values, shares = (
        F.grid_sample(volume(x.with_features(each))[1:], grid, align_corners=True).view(3, -1).t()
        for each in (x.F, torch.ones_like(x.F))
    )
    assert_same_with_gradients(x.features_at_coordinates(places), values, [x.F])
    functions, places = TS.nn.functional, places.roll(-1, 1)
    corners = functions.sphash(
        places.floor().int(), TS.nn.utils.get_kernel_offsets(2, device=device)
    )
    rows = functions.sphashquery(corners, functions.sphash(x.C.roll(-1, 1)))
    found = functions.spdevoxelize(x.F, rows.t(), functions.calc_ti_weights(places, rows).t())
    assert_close(found * shares, values, 1e-4)
    assert_same(
        functions.spcount(rows.flatten(), len(x)), rows[rows >= 0].bincount(minlength=len(x)).int()
    )


@pytest.mark.parametrize("size, stride, dilation", [(3, 1, 2), (2, 2, 1)])
def test_a_channelwise_layer_is_a_grouped_dense_one(device, size, stride, dilation):
    x = some_tensor("ME", device)
    x = x.with_features(x.F.repeat(1, 11))  # more than one group of channels
    layer = ME.MinkowskiChannelwiseConvolution(33, size, stride, dilation, True, dimension=3)
    found, before = layer.to(device)(x), size // 2 * (size % 2) * dilation
    weight = layer.kernel.cpu().view(size, size, size, 1, 33).permute(4, 3, 2, 1, 0)
    padded = F.pad(volume(x).cpu(), [before, size] * 3)
    dense = F.conv3d(padded, weight, layer.bias[0].cpu(), dilation=dilation, groups=33)
    expected = read_at(dense.to(device), found)
    assert_same_with_gradients(found.F, expected, [x.F, *layer.parameters()])


def test_minkowski_converts_to_and_from_dense_tensors(device):
    x, corner = some_tensor("ME", device), torch.IntTensor([-SHIFT] * 3)
    dense = x.dense((2, 3, SIDE, SIDE, SIDE), corner)[0]
    assert_same_with_gradients(dense, volume(x), [x.F])
    for back in ME.to_sparse(dense), ME.to_sparse(dense.movedim(1, -1), "BXXXC"):
        assert as_set(back.C) == as_set(x.C - F.pad(corner, (1, 0)).to(device))
        assert_same(ME.MinkowskiToDenseTensor(dense.shape)(back), dense)
    assert_same(ME.MinkowskiToSparseTensor()(dense).dense()[0], dense)
    coarse = ME.SparseTensor(x.F[:2, :1], torch.IntTensor([[0, 2], [1, 6]]).to(device), 2)
    grid, least, stride = coarse.dense()
    assert (grid.nonzero().tolist(), least.tolist()) == ([[0, 0, 1], [1, 0, 3]], [[2]])
    assert coarse.dense(contract_stride=False)[0].shape == (2, 1, 7) and stride.tolist() == [2]


def test_minkowski_gives_points_their_cells_features():
    places, values = torch.tensor([[0, 0.25], [0, 1.5], [0, 0]]), torch.tensor([[2.0], [8], [4]])
    field = ME.TensorField(values, places)
    x = field.sparse()
    assert x.cat_slice(field).F.tolist() == [[3, 2], [8, 8], [3, 4]]
    assert field.inverse_mapping(x.coordinate_map_key).tolist() == [0, 1, 0]
    assert x.slice(x).F.tolist() == [[3], [8], [3]]
    found, (cells, points), weights = ME.MinkowskiInterpolation(True, True)(x, places[:2])
    assert found.tolist() == x.interpolate(field).F[:2].tolist() == [[4.25], [4]]
    assert (cells.tolist(), points.tolist()) == ([0, 1, 1], [0, 0, 1])
    assert weights.tolist() == [0.75, 0.25, 0.5]


def test_minkowskis_tensors_can_share_one_manager(monkeypatch):
    monkeypatch.setattr(manager, "_sharing", copy.copy(manager._sharing))
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    a, b = some_tensor("ME"), some_tensor("ME")
    assert_close(volume(ME.MinkowskiUnion()(a, b, a)), 2 * volume(a) + volume(b))
    ME.clear_global_coordinate_manager()
    assert some_tensor("ME")._manager is ME.global_coordinate_manager() is not a._manager


def test_minkowskis_private_names_are_read_and_assigned():
    a, b, up = some_tensor("ME"), some_tensor("ME"), conv("ME", 2, 2, transposed=True)
    assert_same(a._batchwise_row_indices, [(a.C[:, 0] == x).nonzero()[:, 0] for x in (0, 1)])
    a._F, a._manager = b.F, b.coordinate_manager
    assert a.F is b.F and a.C is a._C is b.C
    coarse, up.kernel_generator.expand_coordinates = conv("ME", 2, 2)(a), True
    assert len(up(coarse)) == 8 * len(coarse)


def test_torchsparses_hash_is_fnv_folded_to_60_bits():
    hashed, cell = 14695981039346656037, [-7, 2**31 - 1, 0, 3]
    for value in cell:
        hashed = (hashed ^ value % 2**32) * 1099511628211 % 2**64
    assert TS.nn.functional.sphash(torch.tensor([cell]).int()).tolist() == [
        hashed >> 60 ^ hashed % 2**60
    ]


def test_repeated_cells():
    places, features = (
        torch.tensor([[0, -0.5], [0, 2.0], [0, -1.0]]),
        torch.tensor([[1.0], [2], [5]]),
    )
    modes = ME.SparseTensorQuantizationMode
    for mode, first in (modes.RANDOM_SUBSAMPLE, 1), (modes.UNWEIGHTED_SUM, 6), (modes.MAX_POOL, 5):
        x = ME.SparseTensor(features, places, quantization_mode=mode)
        assert (x.C.tolist(), x.F.tolist()) == ([[0, -1], [0, 2]], [[first], [2]])
    field = ME.TensorField(features, places)
    assert field.sparse().slice(field).F.tolist() == [[3], [2], [3]]


@pytest.mark.parametrize("size, stride", [(3, 1), (2, 1), (2, 2)])
def test_torchsparse_reads_the_first_of_a_cells_rows(size, stride):
    cells, layer = some_cells(), conv("TS", size, stride)
    features = torch.randn(len(cells) + 9, 3, requires_grad=True)
    found = layer(tensor_of("TS", torch.cat([cells, cells[:9]]), features)).F
    expected = layer(tensor_of("TS", cells, features[:-9])).F
    if stride == 1:  # but at an odd kernel's centre, each row reads itself
        own = (features[-9:] - features[:9]) @ layer.kernel[13] if size == 3 else 0
        expected = torch.cat([expected, expected[:9] + own])
    assert_same_with_gradients(found, expected, [features, layer.kernel])


def unit(library, *geometry):
    norm, relu = (
        (ME.MinkowskiBatchNorm, ME.MinkowskiReLU)
        if library == "ME"
        else (TS.nn.BatchNorm, TS.nn.ReLU)
    )
    return [conv(library, *geometry), norm(3), relu(True)]


def small_unet(library):
    layers = [x for each in [(3,), (2, 2), (3,), (2, 2, True), (3,)] for x in unit(library, *each)]
    blocks = [ME.modules.resnet_block.BasicBlock(3, 3, dimension=3)] * (library == "ME")
    return trained_looking(nn.Sequential(*layers[:-1], *blocks))


@pytest.mark.parametrize("library", ["ME", "TS"])
def test_eval_mode_fuses_the_norms_unless_a_hook_would_be_skipped(library, monkeypatch):
    x, net, norms, batch_norm = some_tensor(library), small_unet(library), [], F.batch_norm
    monkeypatch.setattr(F, "batch_norm", lambda *given: norms.append(1) or batch_norm(*given))
    fused = net(x)
    assert not norms and (library == "ME" or fused.F.min() < 0)
    for module in net.modules():
        module.register_forward_hook(lambda *unused: None)
    assert_same_with_gradients(fused.F, net(x).F, [x.F, *net.parameters()])
    assert len(norms) == 5 + 2 * (library == "ME")


@pytest.mark.parametrize("library", ["ME", "TS"])
def test_a_sequences_subclass_fuses_and_so_does_a_block_with_a_residual(library, monkeypatch):
    class Unit(nn.Sequential):
        pass

    x, net = some_tensor(library), trained_looking(Unit(*unit(library, 3)))
    normalized = net[1](net[0](x)).F
    monkeypatch.delattr(F, "batch_norm")
    assert_close(net(x).F, normalized.relu())
    assert_close(conv_norm_act(x, *net, residual=x).F, (normalized + x.F).relu())


@pytest.mark.parametrize("first, last", [("ME", "TS"), ("TS", "ME")])
def test_sequences_fuse_only_while_a_library_is_replaced(first, last, monkeypatch):
    undo_every_replacement()
    torchs_own, norms, batch_norm = nn.Sequential.forward, [], F.batch_norm
    libraries = {
        "ME": mmvoxel.replace_ops("minkowski"),
        "TS": mmvoxel.replace_ops("torchsparse==1.4"),
    }
    x, net = some_tensor(last), trained_looking(nn.Sequential(*unit(last, 3)))
    monkeypatch.setattr(F, "batch_norm", lambda *given: norms.append(1) or batch_norm(*given))
    libraries[first].undo()
    fused = net(x)
    assert not norms
    libraries[last].undo()
    assert_close(pickle.loads(pickle.dumps(net))(x).F, fused.F)
    assert norms and nn.Sequential.forward is torchs_own


def test_a_residual_on_other_cells_is_refused_in_both_modes():
    block, x = ME.modules.resnet_block.BasicBlock(3, 3, stride=2, dimension=3), some_tensor("ME")
    for training in (True, False):
        with pytest.raises(ValueError, match="must have one key"):
            block.train(training)(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # TorchScript's
def test_a_sequence_of_other_modules_still_runs_scripts_and_traces():
    net, rows = nn.Sequential(nn.Linear(3, 3), nn.ReLU()), torch.randn(5, 3)
    for form in (net, torch.jit.script(net), fx.symbolic_trace(net)):
        assert_same(form(rows), net[0](rows).relu())


def test_a_subclass_or_a_layer_that_is_called_by_hand_is_not_fused():
    class Doubling(TS.nn.Conv3d):
        def forward(self, x):
            return TS.nn.utils.fapply(super().forward(x), torch.mul, 2)

    class Shifted(TS.nn.BatchNorm):
        def forward(self, x):
            return TS.nn.utils.fapply(super().forward(x), torch.add, 1)

    class Rectified(nn.BatchNorm1d):
        def forward(self, rows):
            return super().forward(rows).relu()

    holder = ME.MinkowskiBatchNorm(3)
    holder.bn = Rectified(3)
    for library, *layers in [
        ("TS", Doubling(3, 3), TS.nn.BatchNorm(3), TS.nn.ReLU()),
        ("TS", conv("TS", 3), Shifted(3), TS.nn.ReLU()),
        ("ME", conv("ME", 3), holder, ME.MinkowskiELU()),
    ]:
        x, net = some_tensor(library), trained_looking(nn.Sequential(*layers))
        assert_same(net(x).F, net[2](net[1](net[0](x))).F)


@pytest.mark.parametrize("library", ["ME", "TS"])
def test_tables_are_shared_and_each_new_set_of_cells_waits_once(fake_gpu, monkeypatch, library):
    net, cells, ops, run = (
        small_unet(library).to("cuda"),
        some_cells().cuda(),
        [],
        launch.Launcher.run,
    )
    features = torch.randn(len(cells), 3).cuda()
    net(tensor_of(library, cells, features))  # which copies the offsets to the device
    monkeypatch.setattr(launch.Launcher, "run", lambda *call: (ops.append(call[1]), run(*call)))
    fake_gpu.reset()
    net(tensor_of(library, cells, features)).F.sum().backward()
    assert fake_gpu.waits == 2, fake_gpu.torch_waits
    assert ops.count("find_rows") == 2 + 4  # the two sets; two tables of 3, and one of 2 both ways


@pytest.mark.skipif(not hasattr(torch, "autocast"), reason="needs torch 1.10")
@pytest.mark.parametrize("library", ["ME", "TS"])
def test_autocast_no_rows_and_pickling(gpu, library):
    net = pickle.loads(pickle.dumps(copy.deepcopy(small_unet(library)))).to("cuda")
    cells = some_cells().cuda()
    x = tensor_of(library, cells, torch.randn(len(cells), 3).cuda())
    found = torch.autocast("cuda")(net)(x).F
    assert found.dtype == torch.float16
    assert_close(found, net(x).F, 2e-2)
    assert net.train()(tensor_of(library, cells[:0], x.F[:0])).F.shape == (0, 3)


def test_a_sibling_branch_leaves_a_transposed_layer_its_tables():
    x, halve = some_tensor("TS"), conv("TS", 2, 2)
    middle = halve(x)
    coarse, _ = halve(middle), conv("TS", 3, 2)(x)
    assert conv("TS", 2, 2, transposed=True)(coarse).C is middle.C


def test_global_pools_of_one_manager_share_a_key_and_unions_promote():
    a, pool = some_tensor("ME"), ME.MinkowskiGlobalPooling()
    first = pool(a)
    b = ME.SparseTensor(a.F[:50].double(), a.C[:50], coordinate_manager=a.coordinate_manager)
    assert pool(b).coordinate_map_key == first.coordinate_map_key and (a + b).dtype == b.dtype


def test_large_and_reversed_arrays_are_quantized_as_numpy_divides():
    places = (np.arange(300).reshape(-1, 3) + 500_000_000)[:, ::-1]
    assert as_set(ME.utils.sparse_quantize(places, quantization_size=10)) == as_set(places // 10)
    assert ME.utils.batched_coordinates([places])[0].tolist() == [0, *places[0]]


def test_quantizing_and_collating():
    places, labels = (
        np.float32([[2.5, 0, 0], [-0.5, 0, 0], [2, 1, 1], [-1, 0, 0]]),
        np.int32([4, 5, 6, 5]),
    )
    found = ME.utils.sparse_quantize(places, None, labels, -1, True, True, quantization_size=2)
    assert [each.tolist() for each in found] == [
        [[1, 0, 0], [-1, 0, 0]],
        [-1, 5],
        [0, 1],
        [0, 1, 0, 1],
    ]
    found = TS.utils.quantize.sparse_quantize(places, 2, return_index=True, return_inverse=True)
    assert [each.tolist() for each in found] == [[[0, 0, 0], [2, 0, 0]], [1, 0], [1, 0, 1, 0]]
    cells, _, joined = ME.utils.sparse_collate(*([x[:1], x[1:2]] for x in (places, places, labels)))
    assert (cells.tolist(), joined.tolist()) == ([[0, 2, 0, 0], [1, -1, 0, 0]], [4, 5])
    batch = TS.utils.collate.sparse_collate_fn(
        [{"x": TS.SparseTensor(places[:2], found[0]), "n": "a"}] * 2
    )
    assert (batch["x"].C[:, 3].tolist(), batch["n"]) == ([0, 0, 1, 1], ["a", "a"])


def test_minkowskis_initialization_takes_a_lone_taps_fans_the_other_way():
    for shape, fan in ((8, 50, 200), 1600), ((50, 200), 50):
        found = ME.utils.kaiming_normal_(torch.empty(shape), mode="fan_out", nonlinearity="relu")
        assert float(found.std()) == pytest.approx((2 / fan) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    "code, words",
    [
        (
            "ME.MinkowskiSinusoidal",
            "MinkowskiEngine.MinkowskiSinusoidal is not among the names of mmvoxel",
        ),
        ("from MinkowskiEngine.utils import summary", "utils.summary is not among .* mmvoxel"),
        ("import torchsparse.nn.bev", "torchsparse.nn.bev is not among .* mmvoxel"),
        ("x.sparse()", "SparseTensor.sparse is not in mmvoxel"),
        ("x.dense()", "give a min_coordinate"),
        ("x.dense((2, 3, 4, 4, 4), torch.IntTensor([-4] * 3))", "outside the dense shape"),
        ("ME.to_sparse(x.F, 'CB')", "B first"),
        ("x._C = x.C + 1", "no setter|can't set"),
        ("x._batch_rows = []", "no setter|can't set"),
        ("y.kernel_generator.region_type = ME.RegionType(1); y(x)", "HYPER_CROSS"),
        ("y.kernel_generator.expand_coordinates = True; y(x)", "only for transposed layers"),
        ("ME.KernelGenerator(3, region_type=ME.RegionType(1), dimension=3)", "HYPER_CROSS"),
        ("ME.MinkowskiConvolution(3, 3, 3, dimension=5)", "dimension is 5"),
        ("ME.MinkowskiConvolution(3, 3, 3, dimension=2)(x)", "has 3 axes"),
        ("ME.MinkowskiConvolution(4, 3, 3, dimension=3)(x)", r"features has shape \(\d+, 3\)"),
        ("ME.MinkowskiConvolutionTranspose(3, 3, 2, 2, dimension=3)(x)", "multiple of the stride"),
        ("ME.SparseTensor(x.F, x.C / 0)", "NaN, or a cell beyond"),
        ("TS.nn.Conv3d(3, 3, 2, 2, transposed=True)(TS.SparseTensor(x.F, x.C, 2))", "none to undo"),
        ("TS.nn.Conv3d(3, 3)(TS.SparseTensor(x.F, x.C.long()))", "must be int32"),
    ],
)
def test_what_is_lacking_or_wrong_is_named(code, words):
    with pytest.raises(Exception, match=words):
        exec(code, dict(ME=ME, TS=TS, torch=torch, x=some_tensor("ME"), y=conv("ME", 3)))
