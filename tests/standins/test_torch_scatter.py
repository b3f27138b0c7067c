import importlib
import sys

import pytest
import torch

import mmvoxel
from op_case import floats
from support import assert_close, assert_same, python

REDUCE = dict(sum=torch.sum, mean=torch.mean, max=torch.amax, min=torch.amin)


@pytest.fixture
def library():
    with mmvoxel.replace_ops("torch_scatter"):
        yield importlib.import_module("torch_scatter")


@pytest.mark.parametrize("reduce", REDUCE)
@pytest.mark.parametrize("index_shape", [(9,), (1, 9), (2, 9, 3)])
def test_each_group_is_reduced_and_an_empty_one_is_zero(library, real_device, reduce, index_shape):
    values, index = floats(torch.float32, 2, 9, 3), torch.randint(4, index_shape)
    spread = (index if index.dim() == 3 else index.view(1, 9, 1)).expand_as(values)
    expected = torch.zeros(2, 6, 3)
    for a, group, b in torch.ones(2, 6, 3).nonzero().tolist():
        members = values[a, :, b][spread[a, :, b] == group]
        expected[a, group, b] = REDUCE[reduce](members, 0) if len(members) else 0
    given, gradient = (values.to(real_device), index.to(real_device)), torch.randn(2, 6, 3)
    found = library.scatter(*given, 1, dim_size=6, reduce=reduce).cpu()
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each, values, gradient)[0] for each in (found, expected)))
    if reduce in ("max", "min"):
        extremes, rows = getattr(library, f"scatter_{reduce}")(*given, dim=1, dim_size=6)
        assert_same(torch.cat([values, torch.zeros(2, 1, 3)], 1).gather(1, rows.cpu()), extremes)


def test_the_first_of_equal_maxima_gets_the_gradient(library, real_device):
    values, index = torch.ones(3, 1, requires_grad=True), torch.tensor([1, 1, 1])
    found, rows = library.scatter_max(values.to(real_device), index.to(real_device), dim=0)
    found.sum().backward()
    assert rows.tolist() == [[3], [0]] and values.grad.tolist() == [[1], [0], [0]]


def test_integers_segments_and_nothing(library, real_device):
    given = [5, -2, -1, 2**40 + 1, 4], [0, 1, 1, 2, 0], [1, 3, 3, 4]
    values, index, indptr = (torch.tensor(each).to(real_device) for each in given)
    assert_same(library.scatter_mean(values, index), torch.tensor([4, -2, 2**40 + 1]))
    assert library.segment_csr(values, indptr).tolist() == [-3, 0, 2**40 + 1]
    assert library.scatter_max(torch.ones(0, 2).to(real_device), values[:0], 0)[0].shape == (0, 2)


def test_what_it_cannot_do_is_refused_by_name(library):
    values, index = torch.ones(2), torch.tensor([0, 3])
    with pytest.raises(IndexError, match="index holds 3, but there are 2 groups"):
        library.scatter_add(values, index, dim_size=2)
    with pytest.raises(ValueError, match="exact only below"):
        library.scatter_max(index + 2**60, index)
    with pytest.raises(ValueError, match="takes no `out`"):
        library.scatter_add(values, index, out=values)
    with pytest.raises(ValueError, match="reduce is 'mul'"):
        library.scatter(values, index, reduce="mul")
    with pytest.raises(AttributeError, match=r"torch_scatter.scatter_std is not among .* mmvoxel"):
        library.scatter_std(values, index)
    with pytest.raises(ImportError, match=r"scatter_std.*mmvoxel"):
        from torch_scatter import scatter_std  # noqa: F401


@pytest.mark.parametrize(
    "text, is_ours", [("", False), ("raise OSError('undefined symbol')", True)]
)
def test_a_projects_target_stands_in_only_for_one_that_does_not_import(tmp_path, text, is_ours):
    (tmp_path / "torch_scatter.py").write_text(text)
    code = "import mmvoxel.replace.spconv, torch_scatter; print(hasattr(torch_scatter, 'scatter'))"
    assert python("-c", code, paths=[tmp_path]).endswith(f"{is_ours}\n")


def test_it_lasts_while_any_target_holds_it():
    first, second = map(mmvoxel.replace_ops, ("torch_scatter", "spconv"))
    first.undo()
    assert importlib.import_module("torch_scatter").scatter
    second.undo()
    assert "torch_scatter" not in sys.modules


@pytest.mark.parametrize("reduce", REDUCE)
def test_segments_may_be_empty_or_leave_rows_out(library, real_device, reduce):
    values, gradient = floats(torch.float32, 9, 2), torch.randn(3, 2)
    ends = (REDUCE[reduce](each, 0) for each in (values[1:4], values[4:8]))
    expected = torch.stack([next(ends), torch.zeros(2), next(ends)])
    indptr = torch.tensor([1, 4, 4, 8]).to(real_device)
    found = library.segment_csr(values.to(real_device), indptr, reduce=reduce).cpu()
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each, values, gradient)[0] for each in (found, expected)))


@pytest.mark.parametrize("index_shape", [(400,), (400, 1)])
def test_wide_rows_repeat_under_the_deterministic_switch(library, gpu, deterministic, index_shape):
    values, index = torch.randn(400, 16), torch.randint(3, index_shape)
    found = library.scatter_mean(values.cuda(), index.cuda(), 0)
    assert_same(found, library.scatter_mean(values, index, 0))
    assert_close(found[1], values[index.flatten() == 1].mean(0))


@pytest.mark.parametrize("dim", [0, -1])
def test_softmax_is_within_each_group(library, real_device, dim):
    values, index = floats(torch.float32, 9, 9), torch.randint(3, (9,)) * 2
    rows, given = (
        (values + 500).movedim(dim, 0),
        (values.to(real_device) + 500, index.to(real_device)),
    )
    totals = torch.stack([rows[index == group].double().logsumexp(0) for group in index])
    logs, gradient = (rows - totals).float().movedim(0, dim), torch.randn(9, 9)
    for function, right in (
        (library.scatter_softmax, logs.exp()),
        (library.scatter_log_softmax, logs),
    ):
        both = function(*given, dim).cpu(), right
        assert_close(*both)
        assert_close(
            *(torch.autograd.grad(x, values, gradient, retain_graph=True)[0] for x in both)
        )


def test_sorted_segments_are_along_the_last_axis_of_the_index(library, real_device):
    given = [[1.0, 8], [3, 2], [5, 4]], [0, 0, 2], [[0, 0], [0, 1], [1, 1]], [0, 2, 2, 3]
    values, index, by_row, indptr = (torch.tensor(each).to(real_device) for each in given)
    assert library.segment_coo(values, index, reduce="min").tolist() == [[1, 2], [0, 0], [5, 4]]
    assert library.segment_coo(values, by_row, reduce="mean").tolist() == [
        [4.5, 0],
        [3, 2],
        [0, 4.5],
    ]
    assert library.gather_csr(values, indptr).tolist() == [[1, 8], [1, 8], [5, 4]]


@pytest.mark.parametrize("reduce", REDUCE)
def test_results_along_the_last_axis_are_contiguous(library, reduce):
    assert library.scatter(torch.rand(3, 16, 9), torch.arange(9) % 4, reduce=reduce).is_contiguous()


def test_a_group_of_minus_infinity_counts_as_empty_as_in_the_original(library):
    found, rows = library.scatter_max(torch.tensor([-float("inf"), -1]), torch.tensor([0, 1]))
    assert (found.tolist(), rows.tolist()) == ([0, -1], [2, 1])
