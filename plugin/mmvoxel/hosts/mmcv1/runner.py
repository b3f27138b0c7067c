"""Trains the map model with mmcv's epoch runner and hooks, on CPUs as on GPUs."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import torch
from mmcv.runner import EpochBasedRunner, EvalHook, Fp16OptimizerHook, Hook, build_optimizer
from mmcv.utils import get_logger
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

from ...data.dataset import collate
from ...engine import distributed
from ...engine.config import build_dataset, build_model
from ...engine.evaluation import evaluation_loader, predict_dataset
from ...engine.parallel import parallelize
from ...engine.train import Run, forget_foreign_best, seed_epoch, total_loss
from ...io.files import replacing
from ...maps import evaluation, model


class _Steps:
    def train_step(self, samples: list[Any], optimizer: Any = None) -> dict[str, Any]:
        loss, log_vars = total_loss(self, samples)
        return {"loss": loss, "log_vars": log_vars, "num_samples": len(samples)}


class MapTRv2Lidar(_Steps, model.MapTRv2Lidar):
    pass


class _Parallel(_Steps, DistributedDataParallel):
    """mmcv's own wrapper assumes CUDA."""


class _Runner(EpochBasedRunner):
    def save_checkpoint(
        self,
        out_dir: str,
        filename_tmpl: str = "epoch_{}.pth",
        create_symlink: bool = True,
        **options: Any,
    ) -> None:
        """As mmcv's, but a file has its name only once it is whole."""
        path = Path(out_dir, filename_tmpl.format(self.epoch + 1))
        with replacing(path) as partial:
            super().save_checkpoint(out_dir, partial.name, create_symlink=False, **options)
        if create_symlink:
            with replacing(path.with_name("latest.pth")) as link:
                try:
                    link.symlink_to(path.name)
                except OSError:  # some network file systems have no links
                    link.write_bytes(path.read_bytes())


class _SeedHook(Hook):
    def before_train_epoch(self, runner: Any) -> None:
        seed_epoch(runner.meta["seed"], runner.epoch)
        runner.data_loader.sampler.set_epoch(runner.epoch)


class _ValidationHook(EvalHook):
    def _should_evaluate(self, runner: Any) -> bool:
        return super()._should_evaluate(runner) or self.is_last_epoch(runner)

    def _do_evaluate(self, runner: Any) -> None:
        bare = getattr(runner.model, "module", runner.model)
        results = predict_dataset(bare, self.dataloader)
        if runner.rank > 0:
            return
        scores = evaluation.score(results, bare.classes, bare.head.dims)
        runner.logger.info("Validation:\n%s", scores.table())
        runner.log_buffer.clear()
        runner.log_buffer.output.update(scores.as_dict(), eval_iter_num=len(self.dataloader))
        runner.log_buffer.ready = True
        if self.save_best:
            self._save_ckpt(runner, scores.as_dict()[self.key_indicator])


def _training_loader(config: Any, seed: int, device: torch.device) -> DataLoader:
    dataset = build_dataset(config, "train")
    return DataLoader(
        dataset,
        batch_size=config.data.samples_per_gpu,
        sampler=DistributedSampler(
            dataset, distributed.world_size(), distributed.rank(), seed=seed
        ),
        num_workers=config.data.workers_per_gpu,
        collate_fn=collate,
        pin_memory=device.type == "cuda",
    )


def _optimizer_hook(config: Any, run: Run) -> Any:
    if config.model.get("mixed_precision") and run.device.type == "cuda":
        return Fp16OptimizerHook(**config.optimizer_config, loss_scale="dynamic", distributed=False)
    return config.optimizer_config


def train(config: Any, run: Run) -> None:
    assert run.seed is not None
    timestamp = time.strftime("%Y%m%d_%H%M%S")
    Path(run.work_dir).mkdir(parents=True, exist_ok=True)
    logger = get_logger("mmvoxel.train", str(Path(run.work_dir, f"{timestamp}.log")))
    logger.propagate = False
    if run.scale_lr or config.auto_scale_lr.get("enable"):
        batch = config.data.samples_per_gpu * distributed.world_size()
        config.optimizer.lr *= batch / config.auto_scale_lr.base_batch_size
    if distributed.rank() == 0:
        config.dump(str(Path(run.work_dir, Path(config.filename).name)))

    torch.manual_seed(run.seed)
    network = parallelize(build_model(config, MapTRv2Lidar).to(run.device), config, _Parallel)
    network.output_device = run.device  # where the text logger reads GPU memory
    runner = _Runner(
        network,
        optimizer=build_optimizer(network, config.optimizer),
        work_dir=run.work_dir,
        logger=logger,
        meta={"seed": run.seed},
        max_epochs=config.runner.max_epochs,
    )
    runner.timestamp = timestamp
    runner.register_training_hooks(
        config.lr_config,
        _optimizer_hook(config, run),
        config.checkpoint_config,
        config.log_config,
        config.get("momentum_config"),
        custom_hooks_config=config.get("custom_hooks"),
    )
    runner.register_hook(_SeedHook())
    if run.validate:
        loader = evaluation_loader(
            build_dataset(config, "val"), config.data.workers_per_gpu, run.device
        )
        runner.register_hook(_ValidationHook(loader, **config.evaluation), priority="LOW")
    if run.resume:
        runner.resume(run.resume, map_location="cpu")
        forget_foreign_best(runner.meta.get("hook_msgs", {}), run.work_dir)
    elif config.get("load_from"):
        runner.load_checkpoint(config.load_from)
    runner.run([_training_loader(config, run.seed, run.device)], [("train", 1)])
