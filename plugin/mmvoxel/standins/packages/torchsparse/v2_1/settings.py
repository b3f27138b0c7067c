"""The settings of TorchSparse 2.1, which last as long as the process.

Only a config's `kmap_mode` and `downsample_mode` change what a layer gives. Its other fields
choose among the original's algorithms.
"""

from __future__ import annotations

import enum
import warnings
from dataclasses import dataclass
from typing import Any, Dict, Mapping

Dataflow = enum.Enum("Dataflow", "ImplicitGEMM GatherScatter FetchOnDemand CodedCSR", start=0)
ConvMode = enum.Enum("ConvMode", "mode0 mode1 mode2", start=0)
TensorCacheMode = enum.Enum("TensorCacheMode", "SEPARATE_TENSOR_CACHE GLOBAL_TENSOR_CACHE", start=0)
_CHOICES = {
    "kmap_mode": ("hashmap_on_the_fly", "hashmap"),
    "downsample_mode": ("spconv", "minkowski"),
}
_DEFAULTS = {
    **{name: choices[0] for name, choices in _CHOICES.items()},
    **dict(dataflow=Dataflow.ImplicitGEMM, ifsort=False, split_mask_num=1, split_mask_num_bwd=3),
    **dict(epsilon=0.0, mm_thresh=0, FOD_fusion=True),
}


class ConvConfig(Dict[str, Any]):
    """Its keys are its attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a config has no {name}, but only {', '.join(self)}")
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        getattr(self, name)  # so that a misspelt one is refused
        self[name] = value

    def copy(self) -> ConvConfig:
        return ConvConfig(self)


class TensorCache:
    def __init__(self) -> None:
        self.cmaps: dict[Any, Any] = {}  # the cells and the spatial range at each stride
        self.kmaps: dict[Any, Any] = {}
        self.hashmaps: dict[Any, Any] = {}  # mmvoxel keeps none


@dataclass
class Settings:
    default_config: ConvConfig
    global_config: Mapping[str, Any] | None = None
    conv_mode: ConvMode = ConvMode.mode0
    kmap_mode: str | None = None
    downsample_mode: str | None = None
    allows_negatives: bool = False
    cache_mode: TensorCacheMode = TensorCacheMode.SEPARATE_TENSOR_CACHE
    global_cache: TensorCache | None = None


current = Settings(ConvConfig(_DEFAULTS))


def checked(name: str, mode: str) -> str:
    if mode not in _CHOICES[name]:
        raise ValueError(f"{name} is {mode!r}, but it must be one of {', '.join(_CHOICES[name])}")
    return mode


def mode_of(config: Mapping[str, Any] | None, name: str) -> str:
    """The "kmap_mode" or "downsample_mode" of a layer that has this config, or none of its own."""
    config = config or current.global_config or current.default_config
    mode, asked = checked(name, config.get(name, _DEFAULTS[name])), getattr(current, name)
    if asked not in (None, mode):
        warnings.warn(
            f"This layer has {name}={mode!r}, because TorchSparse 2.1's layers do not read "
            f"set_{name}({asked!r}). To change it, set "
            f"conv_config.get_default_conv_config().{name} = {asked!r}",
            stacklevel=1,
        )
    return mode


def cache_for_a_new_tensor() -> TensorCache:
    if current.cache_mode is TensorCacheMode.SEPARATE_TENSOR_CACHE:
        return TensorCache()
    current.global_cache = current.global_cache or TensorCache()
    return current.global_cache


def _accessors(name: str, field: str, convert: Any = lambda value: value) -> dict[str, Any]:
    """The functions get_NAME and set_NAME."""
    return {
        f"get_{name}": lambda: getattr(current, field),
        f"set_{name}": lambda value: setattr(current, field, convert(value)),
    }


def _mode_accessors(name: str) -> dict[str, Any]:
    accessors = _accessors(name, name, lambda mode: checked(name, mode))
    return {**accessors, f"get_{name}": lambda: getattr(current, name) or _DEFAULTS[name]}


CONV_CONFIG = {
    "Dataflow": Dataflow,
    **_accessors("global_conv_config", "global_config"),
    "clear_global_conv_config": lambda: setattr(current, "global_config", None),
    "get_default_conv_config": lambda conv_mode=None, training=False: current.default_config,
}
CONV_MODES = {
    "Dataflow": Dataflow,
    "ConvMode": ConvMode,
    **_accessors("conv_mode", "conv_mode", ConvMode),
    **_mode_accessors("kmap_mode"),
    **_mode_accessors("downsample_mode"),
}
NEGATIVES = _accessors("allow_negative_coordinates", "allows_negatives", bool)
TENSOR_CACHE = {
    "TensorCache": TensorCache,
    "TensorCacheMode": TensorCacheMode,
    **_accessors("tensor_cache_mode", "cache_mode", TensorCacheMode),
    **_accessors("global_tensor_cache", "global_cache"),
    "clear_global_tensor_cache": lambda: setattr(current, "global_cache", None),
}
