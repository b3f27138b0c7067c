"""flash_attn 2.6's functions, and those of version 1 under their own names."""

from __future__ import annotations

from typing import Any, Callable, Sequence

from torch import Tensor

from ....errors import MissingOpError
from ...package_swap import Package
from ...repair import refusing
from ...shims import Functions, by_name
from . import attention
from .attention import NO_WINDOW, Options


def _refuse_any(**is_given: object) -> None:
    names = [name for name in is_given if is_given[name]]
    if names:
        raise MissingOpError(
            f"mmvoxel's flash_attn has no {names[0]}; do without it, or install flash-attn"
        )


def _options_of_1(
    dropout_p: float,
    softmax_scale: float | None = None,
    causal: bool = False,
    return_attn_probs: bool = False,
    deterministic: bool = False,
) -> Options:
    _refuse_any(return_attn_probs=return_attn_probs)
    return Options(dropout_p, softmax_scale, causal, deterministic, aligns_ends=False)


def _options_of_2(
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = NO_WINDOW,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Options:
    _refuse_any(
        softcap=softcap,
        alibi_slopes=alibi_slopes is not None,
        return_attn_probs=return_attn_probs,
        block_table=block_table is not None,
    )
    return Options(dropout_p, softmax_scale, causal, deterministic, window_size)


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *args: Any, **options: Any) -> Tensor:
    return attention.attend(q, k, v, _options_of_2(*args, **options))


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Tensor:
    return flash_attn_func(q, *kv.unbind(2), *args, **options)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **options: Any) -> Tensor:
    return flash_attn_func(*qkv.unbind(2), *args, **options)


def _for_packed_sequences(prefix: str, read_options: Callable[..., Options]) -> Functions:
    def func(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        cu_seqlens_q: Tensor,
        cu_seqlens_k: Tensor,
        max_seqlen_q: int,
        max_seqlen_k: int,
        *args: Any,
        **options: Any,
    ) -> Tensor:
        layout = (cu_seqlens_q, cu_seqlens_k), (max_seqlen_q, max_seqlen_k)
        return attention.attend_packed(q, k, v, *layout, read_options(*args, **options))

    def kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **options: Any) -> Tensor:
        k, v = kv.unbind(1)
        return func(q, k, v, *args, **options)

    def qkvpacked_func(
        qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **options: Any
    ) -> Tensor:
        q, k, v = qkv.unbind(1)
        return func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **options)

    return {f"{prefix}_{x.__name__}": x for x in (func, kvpacked_func, qkvpacked_func)}


OF_VERSION_1 = _for_packed_sequences("flash_attn_unpadded", _options_of_1)
_OF_VERSION_2 = {
    **_for_packed_sequences("flash_attn_varlen", _options_of_2),
    **by_name(flash_attn_func, flash_attn_kvpacked_func, flash_attn_qkvpacked_func),
}
_PADDING = by_name(
    attention.index_first_axis,
    attention.index_put_first_axis,
    attention.pad_input,
    attention.unpad_input,
)
_LAYERS = {
    name: refusing(f"mmvoxel's flash_attn has no {name}; run: pip install 'flash-attn<2'")
    for name in ("FlashAttention", "FlashMHA")
}
FLASH_ATTN = Package(
    "flash_attn",
    {
        "flash_attn": {"__version__": "2.6.3", **_OF_VERSION_2},
        "flash_attn.flash_attn_interface": {**OF_VERSION_1, **_OF_VERSION_2},
        "flash_attn.bert_padding": _PADDING,
        "flash_attn.flash_attention": _LAYERS,  # which MIT's BEVFusion imports, and never uses
    },
)
