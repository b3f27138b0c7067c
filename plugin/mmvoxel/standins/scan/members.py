"""The members of the libraries' own tensors, since source does not tell an object's class.

Names that torch's tensors or many other objects also have are left out.
"""

from __future__ import annotations

from ..package_swap import Package

_OF_EACH_MINKOWSKI_TENSOR = """
    _batchwise_row_indices _sorted_batchwise_row_indices coordinate_key coordinate_manager
    coordinates_and_features_at coordinates_at decomposed_coordinates decomposed_features
    decomposed_coordinates_and_features decomposition_permutations features_at tensor_stride
"""
MEMBERS = {
    "MinkowskiEngine.SparseTensor": f"""
        {_OF_EACH_MINKOWSKI_TENSOR} cat_slice coordinate_map_key features_at_coordinates
        inverse_mapping quantization_mode unique_index
    """,
    "MinkowskiEngine.TensorField": "coordinate_field_map_key splat",
    "MinkowskiEngine.CoordinateManager": """
        field_to_sparse_insert_and_map field_to_sparse_map get_coordinate_field get_coordinates
        get_field_to_sparse_map get_kernel_map get_unique_coordinate_map_key insert_and_map
        insert_field interpolation_map_weight kernel_map number_of_unique_batch_indices
        origin_field_map origin_map stride_map union_map
    """,
    "spconv.pytorch.SparseConvTensor": """
        _timer benchmark_record find_indice_pair force_algo indice_dict int8_scale replace_feature
        select_by_index shadow_copy thrust_allocator
    """,
    "spconv.pytorch.core.IndiceData": """
        indice_pair_num indice_pairs is_subm mask_argsort_bwd_splits mask_argsort_fwd_splits
        out_indices out_spatial_shape pair_bwd pair_fwd pair_mask_bwd_splits pair_mask_fwd_splits
    """,
    "torchsparse.SparseTensor": "_caches cmaps kmaps spatial_range",
}


def _members_of(kind: type) -> set[str]:
    """With the attributes that its constructors set."""
    constructors = (vars(each).get("__init__") for each in kind.__mro__)
    codes = (each.__code__ for each in constructors if hasattr(each, "__code__"))  # type: ignore[union-attr]
    return {*dir(kind), *(name for code in codes for name in code.co_names)}


def missing_members(package: Package) -> dict[str, str]:
    """The full name of each member that the stand-in's classes lack."""
    missing = {}
    for name, members in MEMBERS.items():
        module, _, leaf = name.rpartition(".")
        if module in package.modules:
            kind = package.modules[module].get(leaf)
            present = _members_of(kind) if isinstance(kind, type) else set()
            missing.update({x: f"{name}.{x}" for x in members.split() if x not in present})
    return missing
