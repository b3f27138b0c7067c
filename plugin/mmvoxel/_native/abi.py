"""csrc/voxel_layer.h, as ctypes sees it. A test compares the two."""

from __future__ import annotations

from ctypes import CFUNCTYPE, Structure, c_double, c_int64, c_void_p
from typing import Any

import torch

VERSION = 3
Struct = Any  # the fields are made at run time

OK, NEEDS_WORKSPACE, FAILED, TOO_LARGE = range(4)
SUBMANIFOLD, REGULAR, TRANSPOSED = range(3)
NO_FEATURES, MEMBER_POINTS, MEAN_POINT = range(3)
IOU, IOF, INTERSECTION = range(3)
HIT_MAX_VOXELS, EMPTY_SAMPLE = 1, 2
DTYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}
SIMD = {"portable": 0, "avx2": 1, "avx512": 2}
REDUCTIONS = {"sum": 0, "mean": 1, "max": 2}


def _struct(name: str, fields: str, **other_types: Any) -> Any:
    """Pointers and integers are both 8 bytes, so a field is an int64 unless it is named."""
    layout = [(field, other_types.get(field, c_int64)) for field in fields.split()]
    return type(name, (Structure,), {"_fields_": layout, "__slots__": ()})


_Triple = c_int64 * 3

Context = _struct(
    "mmv_context", "device stream threads max_simd workspace workspace_bytes team arrays"
)
ArraySource = CFUNCTYPE(c_void_p, c_int64, c_int64)
Grid = _struct(
    "mmv_grid", "origin size shape zyx", origin=c_double * 3, size=c_double * 3, shape=_Triple
)
Clouds = _struct("mmv_clouds", "points starts samples channels dtype coor_columns")
DynamicVoxelizeArgs = _struct("mmv_dynamic_voxelize_args", "grid clouds coors")
VoxelizeArgs = _struct(
    "mmv_voxelize_args",
    "grid clouds max_points max_voxels feature_kind device_count rows notices "
    "features coors counts point_slots",
)
ScatterArgs = _struct(
    "mmv_scatter_args",
    "values coors points channels coor_columns dtype reduce point_rows rows "
    "reduced row_coors counts",
)
MaxBackwardArgs = _struct(
    "mmv_max_backward_args",
    "values maxima row_gradients point_rows points rows channels dtype gradients",
)
RowsArgs = _struct(
    "mmv_rows_args", "input index weights counts points taps rows channels dtype output"
)
RowProductsArgs = _struct(
    "mmv_row_products_args", "by_point by_row index counts points taps rows channels dtype products"
)
TrilinearArgs = _struct("mmv_trilinear_args", "grid clouds coors rows centred neighbours weights")
Window = _struct(
    "mmv_window",
    "kind kernel stride padding dilation output_shape outputs output_indices table order "
    "inverse_table inverse_order",
    **dict.fromkeys(("kernel", "stride", "padding", "dilation", "output_shape"), _Triple),
)
NeighboursArgs = _struct(
    "mmv_neighbours_args",
    "windows indices window_count inputs columns batch_size shape first_outside first_repeated "
    "first_rows tables table_entries",
    shape=_Triple,
)
ConvolutionArgs = _struct(
    "mmv_convolution_args",
    "inputs table order weights outputs input_rows rows taps in_channels out_channels dtype "
    "weight_dtype weight_strides allow_tf32 bias residual relu mean variance gamma beta "
    "norm_dtype epsilon",
    weight_strides=_Triple,
    epsilon=c_double,
)
PoolArgs = _struct(
    "mmv_pool_args", "inputs table outputs rows taps channels dtype own_values other_values"
)
BoxOverlapsArgs = _struct(
    "mmv_box_overlaps_args", "first second first_count second_count dtype aligned measure overlaps"
)
NmsArgs = _struct(
    "mmv_nms_args",
    "boxes count rotated dtype inclusive threshold offset kept kept_count",
    threshold=c_double,
    offset=c_double,
)
