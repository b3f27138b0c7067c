"""`mmvoxel test`, under the name that mmdet3d gives its script."""

from mmvoxel.cli.main import main

if __name__ == "__main__":
    main("test")
