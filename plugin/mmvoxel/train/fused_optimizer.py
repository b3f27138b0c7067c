"""Lets torch update the weights in one pass, where a config leaves the way open."""

from __future__ import annotations

import torch
from torch.optim import Adam, AdamW, Optimizer

FUSES_ON_EVERY_DEVICE = hasattr(torch, "_fused_adagrad_")  # which came with the CPU's, in 2.4


def fuse(optimizer: Optimizer) -> None:
    """Call it after resuming. Built with `fused`, it would also take over a loss scaler's work."""
    chosen = [optimizer.defaults.get(name) for name in ("fused", "foreach")]
    is_special = any(optimizer.defaults.get(name) for name in ("capturable", "differentiable"))
    if type(optimizer) not in (Adam, AdamW) or chosen != [None, None] or is_special:
        return
    for group in optimizer.param_groups:
        group["fused"] = FUSES_ON_EVERY_DEVICE or None
    if not FUSES_ON_EVERY_DEVICE:
        return
    for weight, state in optimizer.state.items():
        for name, value in state.items():
            if name == "step":
                state[name] = torch.as_tensor(value, dtype=torch.float32, device=weight.device)
            else:  # the fused kernel takes a moment to lie in memory as its weight does
                state[name] = torch.empty_like(weight).copy_(value)
