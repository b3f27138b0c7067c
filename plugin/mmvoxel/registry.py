"""Importing this registers mmvoxel's classes, in the scope `mmvoxel`, with mmcv 1.x and mmengine.

In a config: custom_imports = dict(imports=["mmvoxel.registry"])
"""

from .train.registries import register

register()
