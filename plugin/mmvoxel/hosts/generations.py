"""Which generation of OpenMMLab a config is written for, and whether that is installed."""

from __future__ import annotations

import importlib
from typing import Any

from ..errors import InputError, MissingPackageError
from . import has_mmcv1, is_installed

# mmcv 1.x's setup.py imports pkg_resources, which today's setuptools lacks.
INSTALL_MMCV1 = (
    "pip install 'setuptools<70' wheel && "
    "pip install --no-build-isolation mmcv==1.7.0 'yapf<0.40.2'"
)
MMDET3D = {
    # mmdet3d 1.0 pins a numba that no Python after 3.9 has, so we list its imports ourselves.
    "mmcv1": (
        "mmdet3d 1.0",
        f"{INSTALL_MMCV1} 'numpy<1.24' 'mmdet<3' 'mmsegmentation<1' numba nuscenes-devkit pandas "
        "plyfile scikit-image tensorboard trimesh && "
        "pip install --no-build-isolation --no-deps mmdet3d==1.0.0rc6 lyft_dataset_sdk",
    ),
    # Beside numpy 2, pip falls back on a nuScenes devkit whose matplotlib is built for numpy 1.
    "mmengine": (
        "mmdet3d 1.1 or later",
        "pip install 'numpy<2' 'mmcv-lite<2.2' mmdet 'mmdet3d>=1.1'",
    ),
}

# The top-level settings that are read, but that a config need not have.
OPTIONAL_SETTINGS = {
    "any": """
        auto_resume auto_scale_lr custom_hooks custom_imports data_root dataset
        find_unused_parameters ignore_mismatch load_from log_level map_classes model_wrapper_cfg
        randomness resume resume_from seed sync_bn work_dir
    """.split(),  # noqa: SIM905
    "mmcv1": """
        checkpoint_config cudnn_benchmark dist_params evaluation fp16 log_config lr_config
        momentum_config mp_start_method opencv_num_threads optimizer_config workflow
    """.split(),  # noqa: SIM905
    "mmengine": """
        activation_checkpointing compile default_hooks default_scope efficient_conv_bn_eval env_cfg
        experiment_name log_processor param_scheduler runner_type test_cfg test_dataloader
        test_evaluator train_dataloader tta_model tta_pipeline val_cfg val_dataloader val_evaluator
        visualizer
    """.split(),  # noqa: SIM905
}


def generation_of(config: Any) -> str | None:
    """The folder of hosts/ that runs this config: "mmengine" or "mmcv1"."""
    if "optim_wrapper" in config or "test_dataloader" in config:
        return "mmengine"
    return "mmcv1" if "runner" in config or "total_epochs" in config else None


def _known(generation: str | None) -> str:
    if generation is None:
        raise InputError(
            "the config has neither mmcv's `runner` nor mmengine's `optim_wrapper`; start from "
            "mmvoxel::mmengine/maptrv2_lidar_custom.py, or from one of mmdet3d's"
        )
    return generation


def require_runner(generation: str | None) -> None:
    if _known(generation) == "mmengine" and not is_installed("mmengine"):
        raise MissingPackageError("this config is for mmengine's runner; run: pip install mmengine")
    if generation == "mmcv1" and not has_mmcv1():
        raise MissingPackageError(
            "this config is for the runner of mmcv 1.x; use its twin in mmvoxel::mmengine/, or "
            f"run: {INSTALL_MMCV1}"
        )


def require_mmdet3d(generation: str | None, config: Any = None) -> None:
    if config is not None and config.get("plugin"):
        raise InputError(
            "this config has plugin=True, so it needs its own project's script; start that with: "
            "mmvoxel run --replace TARGET tools/train.py CONFIG"
        )
    wanted, command = MMDET3D[_known(generation)]
    try:
        version = importlib.import_module("mmdet3d").__version__
    except (ImportError, AssertionError) as error:  # it asserts the versions of mmcv and mmdet
        found = " ".join(str(error).split()).rstrip(".")
    else:
        series = tuple(map(int, version.split(".")[:2]))
        if series == (1, 0) if generation == "mmcv1" else series >= (1, 1):
            return
        found = f"{version} is installed"
    raise MissingPackageError(f"this config is for {wanted} ({found}); run: {command}")
