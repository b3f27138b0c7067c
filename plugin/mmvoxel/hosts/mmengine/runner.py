"""Trains the map model with mmengine's runner. It needs neither mmcv nor mmdet3d."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

import numpy as np
from mmengine import Config, MMLogger
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.nn.parallel import DistributedDataParallel

from ...engine import distributed
from ...engine.evaluation import collect
from ...engine.parallel import parallelize
from ...engine.train import Run, forget_foreign_best, seed_epoch, total_loss
from ...io.files import replacing
from ...maps import evaluation, model
from . import registry  # noqa: F401


class _Steps:
    def train_step(self, samples: list[Any], optim_wrapper: Any) -> dict[str, float]:
        with optim_wrapper.optim_context(self):
            loss, log_vars = total_loss(self, samples)
        optim_wrapper.update_params(loss)
        return log_vars

    def val_step(self: Any, samples: list[Any]) -> list[evaluation.SampleResult]:
        return evaluation.predict_samples(getattr(self, "module", self), samples)

    test_step = val_step


class MapTRv2Lidar(_Steps, model.MapTRv2Lidar):
    pass


class _Parallel(_Steps, DistributedDataParallel):
    """mmengine passes its own wrapper a CUDA device, even on a CPU."""


class MapMetric(BaseMetric):
    """Chamfer AP. Results travel through torch.distributed, so nodes need share no folder."""

    default_prefix = ""

    def __init__(self, classes: Sequence[str], dims: int = 2) -> None:
        super().__init__(prefix="")
        self.classes, self.dims = classes, dims

    def process(self, data_batch: Any, data_samples: Sequence[evaluation.SampleResult]) -> None:
        self.results.extend(data_samples)

    def compute_metrics(self, results: Sequence[evaluation.SampleResult]) -> dict[str, float]:
        scores = evaluation.score(results, self.classes, self.dims)
        MMLogger.get_current_instance().info("Validation:\n%s", scores.table())
        return scores.as_dict()

    def evaluate(self, size: int) -> dict[str, float]:
        results = collect(self.results)
        self.results.clear()
        on_first_rank = [self.compute_metrics(results)] if distributed.rank() == 0 else []
        return distributed.gather(on_first_rank)[0]


class _StateHook(Hook):
    def before_train_epoch(self, runner: Any) -> None:
        seed_epoch(runner.seed, runner.epoch)

    def before_val_epoch(self, runner: Any) -> None:
        distributed.share_buffers(runner.model)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        # torch.load(weights_only=True) refuses the log's history, and numpy's scalars.
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {}
        for name, value in hub["runtime_info"].items():
            if isinstance(value, np.generic):
                hub["runtime_info"][name] = value.item()

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        forget_foreign_best(
            checkpoint.get("message_hub", {}).get("runtime_info", {}), runner.work_dir
        )


class _Runner(Runner):
    def wrap_model(self, model_wrapper_cfg: Any, model: Any) -> Any:
        return parallelize(model.to(self.cfg.device), self.cfg, _Parallel)

    def resume(self, filename: str, *args: Any, **options: Any) -> None:
        """mmengine loads onto the GPU, where each of AdamW's step counts costs a wait a step."""
        super().resume(filename, *args, **{"map_location": "cpu", **options})

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **options: Any) -> None:
        """As mmengine's, but a file has its name only once it is whole."""
        if self.rank == 0:
            with replacing(Path(out_dir, filename)) as partial:
                super().save_checkpoint(out_dir, partial.name, *args, **options)


def _loader(config: Any, split: str) -> dict[str, Any]:
    defaults = {
        "dataset": config.data[split],
        "batch_size": config.data.samples_per_gpu if split == "train" else 1,
        "num_workers": config.data.workers_per_gpu,
        "sampler": {"type": "DefaultSampler", "shuffle": split == "train"},
        "collate_fn": {"type": "mmvoxel.collate"},
        "pin_memory": config.device.startswith("cuda"),
    }
    return {**defaults, **config.get(f"{split}_dataloader", {})}


def train(config: Any, run: Run) -> None:
    config = Config(config._cfg_dict.to_dict(), filename=config.filename)
    config.work_dir, config.device = run.work_dir, str(run.device)
    config.launcher = "pytorch" if distributed.is_distributed() else "none"
    config.randomness = {
        **config.get("randomness", {}),
        "seed": run.seed,
        "deterministic": run.deterministic,
    }
    config.resume, config.load_from = bool(run.resume), run.resume or config.get("load_from")
    config.auto_scale_lr.enable = run.scale_lr or config.auto_scale_lr.get("enable", False)
    if config.model.get("mixed_precision") and run.device.type == "cuda":
        config.optim_wrapper.type = "AmpOptimWrapper"
    config.train_dataloader = _loader(config, "train")
    if run.validate:
        config.val_dataloader, config.val_cfg = _loader(config, "val"), {}
        config.val_evaluator = {
            "type": "mmvoxel.MapMetric",
            "classes": config.model.classes,
            "dims": config.model.get("head", {}).get("dims", 2),
        }
    runner = _Runner.from_cfg(config)
    runner.register_hook(_StateHook())
    runner.train()
