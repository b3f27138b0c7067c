"""Which generation of OpenMMLab a config is written for, and whether that is installed."""

from __future__ import annotations

import importlib
from typing import Container, NamedTuple

from ..errors import InputError, MissingPackageError
from ..other_packages import has_mmcv1, is_installed
from ..settings import first_with, type_name
from ..standins.repairs import repaired_imports

# mmcv 1.x's setup.py imports pkg_resources, which today's setuptools lacks.
INSTALL_MMCV1 = (
    "pip install 'setuptools<70' wheel && "
    "pip install --no-build-isolation mmcv==1.7.0 'yapf<0.40.2'"
)
# Here and below, the top-level settings that are read, but that a config need not have.
_OPTIONAL_IN_ANY = """
    allow_tf32 auto_resume auto_scale_lr custom_hooks custom_imports data_root dataset
    find_unused_parameters ignore_mismatch load_from log_level map_classes model_wrapper_cfg
    randomness resume resume_from seed sync_bn work_dir
"""


class Generation(NamedTuple):
    """Where a runner keeps things, as dotted keys, and what its configs need."""

    name: str  # its folder in runners/
    marks: tuple[str, ...]  # only its configs have one of these
    checkpoint_hook: str
    optimizer: str
    notes: str  # in a checkpoint
    optional_settings: str
    mmdet3d: str
    install_mmdet3d: str


MMENGINE = Generation(
    "mmengine",
    marks=("optim_wrapper", "test_dataloader"),
    checkpoint_hook="default_hooks.checkpoint",
    optimizer="optim_wrapper.optimizer",
    notes="message_hub.runtime_info",
    optional_settings="""
        activation_checkpointing compile default_hooks default_scope efficient_conv_bn_eval env_cfg
        experiment_name log_processor param_scheduler runner_type test_cfg test_dataloader
        test_evaluator train_dataloader tta_model tta_pipeline val_cfg val_dataloader val_evaluator
        visualizer
    """,
    mmdet3d="mmdet3d 1.1 or later",
    # Beside numpy 2, pip falls back on a nuScenes devkit whose matplotlib is built for numpy 1.
    # ONNX imports ml-dtypes, and pip would leave in place a release of it that needs numpy 2.
    install_mmdet3d="pip install 'numpy<2' ml-dtypes mmcv-lite mmdet 'mmdet3d>=1.1'",
)
MMCV1 = Generation(
    "mmcv1",
    marks=("runner", "total_epochs"),
    checkpoint_hook="checkpoint_config",
    optimizer="optimizer",
    notes="meta.hook_msgs",
    optional_settings="""
        checkpoint_config cudnn_benchmark dist_params evaluation fp16 log_config lr_config
        momentum_config mp_start_method opencv_num_threads optimizer_config workflow
    """,
    mmdet3d="mmdet3d 1.0",
    # It pins a numba that no Python after 3.9 has, so we list its imports ourselves.
    install_mmdet3d=f"{INSTALL_MMCV1} 'numpy<1.24' 'mmdet<3' 'mmsegmentation<1' numba "
    "nuscenes-devkit pandas plyfile scikit-image tensorboard trimesh && "
    "pip install --no-build-isolation --no-deps mmdet3d==1.0.0rc6 lyft_dataset_sdk",
)


def generation_of(names: Container[str]) -> Generation | None:
    """By the names of a config's top-level settings."""
    return next((each for each in (MMENGINE, MMCV1) if any(x in names for x in each.marks)), None)


def optional_settings(generation: Generation | None) -> list[str]:
    return (_OPTIONAL_IN_ANY + (generation.optional_settings if generation else "")).split()


def optimizer_name(settings: object) -> str:
    return type_name(first_with(settings, "type"))


def _known(generation: Generation | None) -> Generation:
    if generation is None:
        raise InputError(
            "the config has neither mmcv's `runner` nor mmengine's `optim_wrapper`; start from "
            "mmvoxel::mmengine/maptrv2_lidar_custom_maptr_head.py, or from one of mmdet3d's"
        )
    return generation


def require_runner(generation: Generation | None) -> Generation:
    generation = _known(generation)
    if generation is MMENGINE and not is_installed("mmengine"):
        raise MissingPackageError("this config is for mmengine's runner; run: pip install mmengine")
    if generation is MMCV1 and not has_mmcv1():
        raise MissingPackageError(
            "this config is for the runner of mmcv 1.x; use its twin in mmvoxel::mmengine/, or "
            f"run: {INSTALL_MMCV1}"
        )
    return generation


def require_mmdet3d(generation: Generation | None) -> None:
    wanted = _known(generation)
    try:
        with repaired_imports("mmcv"):
            version = importlib.import_module("mmdet3d").__version__
    except (ImportError, AssertionError) as error:  # it asserts the versions of mmcv and mmdet
        found = " ".join(str(error).split()).rstrip(".")
    else:
        series = tuple(map(int, version.split(".")[:2]))
        if series == (1, 0) if generation is MMCV1 else series >= (1, 1):
            return
        found = f"{version} is installed"
    raise MissingPackageError(
        f"this config is for {wanted.mmdet3d} ({found}); run: {wanted.install_mmdet3d}"
    )
