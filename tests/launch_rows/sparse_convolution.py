"""spconv 1's layers, with 27 taps. It gathers, multiplies and scatters for each tap in turn.

It waits for its counts in every convolution. We wait for ours once, as the table is made, so a
submanifold table's row has the wait of the first convolution, and that one's row has none.
"""

import torch

from mmvoxel.standins.extensions.sparse_convolution import get_indice_pairs

from . import Row

CELLS = torch.ones(1, 3, 3, 3).nonzero().int()
FEATURES, FILTERS = torch.ones(27, 4), torch.ones(3, 3, 3, 4, 4)


def _geometry(subm):
    return 1, *[[3] * 3] * 3, *[[1] * 3] * 3, [0] * 3, subm, 0


def _row(function, original, arguments, subm=1):
    def given():
        return arguments(*get_indice_pairs(CELLS.cuda(), *_geometry(subm))[1:]), {}

    return Row("sparse_conv_ext", function, original, given)


ROWS = [
    _row("get_indice_pairs_3d", (5, 1), lambda *_: (CELLS, *_geometry(1))),
    _row("get_indice_pairs_3d", (20, 1), lambda *_: (CELLS, *_geometry(0))),
    _row("get_indice_pairs_grid_3d", (5, 1), lambda *_: (CELLS, CELLS, *_geometry(1))),
    _row("indice_conv_fp32", (83, 0), lambda *pairs: (FEATURES, FILTERS, *pairs, 27, 0, 1)),
    _row(
        "fused_indice_conv_fp32",
        (84, 0),
        lambda *pairs: (FEATURES, FILTERS, FEATURES[0], *pairs, 27, 0, 1),
    ),
    _row(
        "indice_conv_backward_fp32",
        (137, 1),
        lambda *pairs: (FEATURES, FILTERS, FEATURES, *pairs, 0, 1),
    ),
    _row("indice_maxpool_fp32", (29, 1), lambda *pairs: (FEATURES, *pairs, 27), subm=0),
    _row("indice_maxpool_backward_fp32", (29, 1), lambda *pairs: (*[FEATURES] * 3, *pairs), subm=0),
]
