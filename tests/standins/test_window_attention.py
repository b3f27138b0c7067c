import pytest
import torch

from mmvoxel.standins.extensions import window_attention
from support import assert_close, functions_of

COUNTS = torch.tensor([3, 1, 4], dtype=torch.int32)
WINDOWS = torch.arange(3).repeat_interleave(COUNTS.long())
QUERIES, KEYS = (WINDOWS[:, None] == WINDOWS).nonzero().T.contiguous()
POINTS, PAIRS, HEADS, WIDTH, LENGTH = len(WINDOWS), len(KEYS), 2, 4, 5
SIZES = POINTS, PAIRS, HEADS, WIDTH, 4


@pytest.fixture
def sptr(stand_ins, monkeypatch):
    monkeypatch.setattr(window_attention, "_CHUNK", 7 * HEADS * WIDTH)  # which cuts each window
    return {name[: -len("_cuda")]: x for name, x in stand_ins("sptr_cuda").items()}


@pytest.fixture
def pairs(sptr):
    """The queries with their offsets, and the keys with theirs."""
    starts = (torch.tensor([0, *x.cumsum(0)]).int() for x in (COUNTS, COUNTS**2))
    outs = [torch.zeros(size, dtype=torch.int32) for size in (POINTS, POINTS, PAIRS, PAIRS)]
    sptr["precompute_all"](POINTS, 3, 4, COUNTS, *starts, *outs)
    return outs[2], torch.tensor([*outs[0], PAIRS]).int(), outs[3], outs[1]


def leaves(values, tables):
    shapes = [(POINTS,)] * values + [(LENGTH, 3)] * tables
    return [torch.randn(*each, HEADS, WIDTH, requires_grad=True) for each in shapes]


def rows_last(x):
    return x.detach().permute(*((1, 2, 0) if x.dim() == 3 else (2, 3, 1, 0))).contiguous()


def encodings(table, places):
    return table[places.long(), torch.arange(3)].sum(1)


def assert_gradients(write, output, inputs):
    gradient, outs = torch.randn_like(output), [torch.zeros_like(each) for each in inputs]
    write(gradient, outs)
    for found, expected in zip(outs, torch.autograd.grad(output, inputs, gradient)):
        assert_close(found, expected)


def test_each_window_pairs_all_its_points(pairs):
    assert [pairs[0].tolist(), pairs[2].tolist()] == [QUERIES.tolist(), KEYS.tolist()]
    assert pairs[1].tolist() == [0, 3, 6, 9, 10, 14, 18, 22, 26]
    assert pairs[3].tolist() == [0, 1, 2, 9, 10, 11, 12, 13]


def test_the_scores(sptr, pairs):
    q, k, *tables = given = leaves(2, 2)
    queries, offsets, keys, key_offsets = pairs
    places, out = torch.randint(LENGTH, (PAIRS, 3)).int(), torch.zeros(HEADS, PAIRS)
    products = (q[QUERIES] * k[KEYS]).sum(2)
    ends = q[QUERIES], k[KEYS]
    encoded = sum((end * encodings(table, places)).sum(2) for end, table in zip(ends, tables))
    turned = [rows_last(each) for each in given]
    sptr["attention_step1_forward"](POINTS, *SIZES, *turned[:2], queries, keys, out)
    assert_close(out.T, products)
    arguments = turned[0], queries, offsets, turned[1], keys, *turned[2:], places.T.contiguous()
    for name, expected in (("", encoded), ("_all", encoded + products)):
        sptr[f"dot_prod_with_idx{name}_forward"](*SIZES, LENGTH, *arguments, out)
        assert_close(out.T, expected)
    plain, with_tables = sptr["attention_step1_backward"], sptr["dot_prod_with_idx_backward"]
    assert_gradients(lambda x, outs: plain(*SIZES, x, *pairs, q, k, *outs), products, [q, k])
    arguments = q, offsets, k, key_offsets, keys, *tables, places
    assert_gradients(
        lambda x, outs: with_tables(*SIZES, LENGTH, x, *arguments, *outs), encoded, given
    )


@pytest.mark.parametrize("name", ["attention_step2", "attention_step2_with_rel_pos_value"])
def test_the_weighted_values(sptr, pairs, name):
    v, *table = given = leaves(1, int("rel_pos" in name))
    weights = torch.rand(PAIRS, HEADS, requires_grad=True)
    places = [torch.randint(LENGTH, (PAIRS, 3)).int() for _ in table]
    values = v[KEYS] + sum(map(encodings, table, places))
    expected = torch.zeros_like(v).index_add(0, QUERIES, weights[:, :, None] * values)
    out = torch.zeros_like(v)
    sptr[f"{name}_forward"](*SIZES, weights, v, *pairs[1:3], *table, *places, out)
    assert_close(out, expected)
    sizes = (*SIZES[:4], LENGTH, 4) if table else SIZES
    turned = [*map(rows_last, given), *(each.T.contiguous() for each in places)]
    assert_gradients(
        lambda x, outs: sptr[f"{name}_backward"](*sizes, x, *pairs, weights, *turned, *outs),
        expected,
        [weights, *given],
    )


def test_an_extension_with_the_same_names_but_other_arguments_is_not_matched(tmp_path):
    (tmp_path / "wrapper.py").write_text("pointops2_cuda.attention_step1_forward_cuda()")
    assert "attention_step1_forward_cuda" not in functions_of("pointops2_cuda", tmp_path)
