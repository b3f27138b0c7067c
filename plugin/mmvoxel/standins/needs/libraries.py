"""The libraries that `setup` knows, by the names that they are imported by.

A package on PyPI with the name of an import may be a stranger's, so no name is guessed.
"""

from __future__ import annotations

from typing import NamedTuple


class Library(NamedTuple):
    distribution: str
    # If there are any, they replace its own requirements, which are stale or far more than it uses.
    needs: str = ""
    from_source: bool = False  # today's pip refuses the wheels of its older releases
    follows_pin: bool = False  # projects use names that its later releases have dropped


_OF_THE_SAME_NAME = """
    addict av cachetools casadi click descartes easydict einops fire fsspec future h5py imageio
    iopath joblib loguru matplotlib motmetrics mpi4py multimethod networkx numba packaging pandas
    peft plyfile prettytable pyarrow pycocotools pyproj pyquaternion requests rich scipy seaborn
    shapely similaritymeasures six tabulate tensorboard tensorboardX termcolor terminaltables thop
    timm toml torch_geometric torchvision tqdm transformers trimesh wandb yacs yapf
"""
_FOR_THE_DEVKITS = "cachetools cv2 fire matplotlib PIL pyquaternion scipy shapely sklearn tqdm"
_NUSCENES = Library("nuscenes-devkit", f"{_FOR_THE_DEVKITS} descartes motmetrics pycocotools")

LIBRARIES = {
    **{name: Library(name) for name in _OF_THE_SAME_NAME.split()},
    "cv2": Library("opencv-python-headless"),  # which needs none of a desktop's libraries
    "deprecate": Library("pyDeprecate"),
    "lightning_utilities": Library("lightning-utilities"),
    "mpl_toolkits": Library("matplotlib"),
    "PIL": Library("pillow"),
    "skimage": Library("scikit-image"),
    "sklearn": Library("scikit-learn"),
    "upath": Library("universal-pathlib"),
    "yaml": Library("pyyaml"),
    "nuscenes": _NUSCENES,
    "nuimages": _NUSCENES,
    "lyft_dataset_sdk": Library("lyft_dataset_sdk", f"{_FOR_THE_DEVKITS} pandas"),
    "av2": Library(
        "av2", "av click cv2 joblib matplotlib numba pandas pyarrow pyproj rich scipy upath"
    ),
    "fvcore": Library("fvcore", "iopath PIL tabulate termcolor tqdm yacs yaml"),
    "torchpack": Library("torchpack", "loguru mpi4py multimethod tensorboard toml tqdm yaml"),
    "kornia": Library("kornia", follows_pin=True),
    "torchmetrics": Library("torchmetrics", follows_pin=True),
    "pytorch_lightning": Library(
        "pytorch-lightning",
        "deprecate fsspec future lightning_utilities tensorboard torchmetrics<1 tqdm yaml",
        from_source=True,
        follows_pin=True,
    ),
    # openmmlab.py chooses the versions of the rest.
    "mmengine": Library("mmengine", "addict cv2 matplotlib packaging rich termcolor yaml yapf"),
    "mmcv": Library("mmcv", "addict cv2 packaging PIL tensorboard torchvision yaml yapf"),
    "mmdet": Library("mmdet", "matplotlib pycocotools scipy shapely six terminaltables tqdm"),
    "mmseg": Library("mmsegmentation", "matplotlib prettytable scipy terminaltables"),
    "mmdet3d": Library(
        "mmdet3d", "lyft_dataset_sdk networkx numba nuscenes pandas plyfile skimage trimesh"
    ),
}
