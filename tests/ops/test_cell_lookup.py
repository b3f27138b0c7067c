import pytest
import torch

from mmvoxel.ops import cell_lookup
from mmvoxel.ops.pooling import pool
from op_case import OpCase, indices
from support import DTYPES, assert_same


class TestFindRows(OpCase):
    op, dtypes = "find_rows", DTYPES[:1]

    def arguments(self, rows, dtype):
        for columns, taps in (4, 7), (2, 1), (3, 40), (5, 2):
            cells, queries = indices(-1, 2, 2 * rows, columns), indices(-2, 2, rows, columns)
            # The first sum would wrap around to the first cell.
            cells[:1], queries[:1] = -(2**31), 2**31 - 1
            offsets = indices(-1, 2, taps, columns)
            offsets[0] = 1
            yield cells, queries, offsets, False

    def reference(self, cells, queries, offsets, with_order):
        rows = {tuple(cell): row for row, cell in reversed(list(enumerate(cells.tolist())))}
        wanted = (queries[:, None].long() + offsets).flatten(0, 1).tolist()
        return (
            torch.tensor([rows.get(tuple(x), -1) for x in wanted])
            .int()
            .view(len(queries), len(offsets))
        )


class TestPoolWinners(OpCase):
    op = "pool_winners"

    def arguments(self, rows, dtype):
        features = indices(-3, 3, rows, 70).to(dtype)
        features[::4, 1] = float("nan")
        yield features, indices(-1, rows, rows // 2, 3)

    def reference(self, features, table):
        found = torch.full((len(table), features.shape[1]), -1).int()
        for output, channel in torch.ones_like(found).nonzero().tolist():
            values = {
                row: float(features[row, channel]) for row in table[output].tolist() if row >= 0
            }
            found[output, channel] = max(
                (x for x in values if values[x] == values[x]), key=values.get, default=-1
            )
        return found


def test_a_maximum_may_be_negative_and_only_its_first_tap_gets_the_gradient(device):
    features = torch.tensor([[-2.0], [-2], [-3]], device=device, requires_grad=True)
    found = pool(features, torch.tensor([[2, 1, 0], [-1, -1, -1]], device=device).int(), "max")
    found.sum().backward()
    assert found.tolist() == [[-2], [0]] and features.grad.tolist() == [[0], [1], [0]]


def test_distinct_cells_come_in_order_of_appearance(device):
    cells = torch.tensor([[0, -5], [1, 2], [0, -5], [0, 7], [1, 2]], device=device).int()
    assert [x.tolist() for x in cell_lookup.distinct(cells)] == [[0, 1, 3], [0, 1, 0, 2, 1]]
    assert cell_lookup.distinct(cells, cells[:, 0] == 0).rows.tolist() == [0, 3]
    assert [len(each) for each in cell_lookup.distinct(cells[:0])] == [0, 0]


def test_on_a_gpu_each_table_has_an_order_that_visits_every_row(gpu):
    cells = indices(-9, 9, 3000, 4).unique(dim=0).cuda()
    tables = cell_lookup.map_between(cells, cells[:99], ((0, 0, 0, 0), (0, 1, 0, 0)))
    for order, rows in (tables.order, 99), (tables.inverse_order, len(cells)):
        assert_same(order.cpu().sort().values, torch.arange(rows).int())


def test_more_than_four_axes_are_refused():
    with pytest.raises(ValueError, match="from 1 to 4 axes"):
        cell_lookup.distinct(indices(0, 2, 3, 6))
