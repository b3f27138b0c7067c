"""All that a release let users name still works. RELEASE.json lists what its docs show."""

import argparse
import functools
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import pytest
import torch

import mmvoxel.predict
from mmvoxel._native import loader
from mmvoxel.cli.main import build_parser
from mmvoxel.data.augment import Augmentation
from mmvoxel.data.views import ViewReader
from mmvoxel.maps.cameras.backbone import ImageBackbone
from mmvoxel.maps.cameras.branch import CameraBranch
from mmvoxel.maps.head import MapHead
from mmvoxel.maps.losses import LossConfig
from mmvoxel.maps.neck import BevNeck
from mmvoxel.other_packages import is_installed
from mmvoxel.standins.packages.minkowski import MINKOWSKI
from mmvoxel.standins.packages.spconv import SPCONV
from mmvoxel.standins.packages.torch_scatter import TORCH_SCATTER
from mmvoxel.standins.packages.torchsparse import TORCHSPARSE
from mmvoxel.train.config import read_config
from op_case import needs_library
from support import ROOT, functions_of, python
from training_runs import HOST

RELEASES = {
    path.stem: json.loads(path.read_text()) for path in Path(__file__).parent.glob("*.json")
}
PACKAGES = {
    "spconv": SPCONV,
    "torchsparse==1.4": TORCHSPARSE["1.4"],
    "minkowski": MINKOWSKI,
    "torch_scatter": TORCH_SCATTER,
}
SETTINGS = {
    "model": mmvoxel.MapTRv2Lidar,
    "model.head": MapHead,
    "model.neck": BevNeck,
    "model.loss": LossConfig,
    "model.camera_encoder": CameraBranch,
    "model.camera_encoder.backbone": ImageBackbone,
    "dataset": mmvoxel.MapDataset,
    "dataset.images": ViewReader,
    "augment": Augmentation,
}

# Defaults that were changed on purpose. The changelog has each one's upgrade step.
NEW_DEFAULTS = {
    "mmvoxel.Voxelization": {"max_voxels=20000": "max_voxels=None"},
    "model.head": {"variant='light'": "variant='maptr'"},
}


def listed(part):
    """That part's entries in every release. One that stayed the same comes once."""
    parts = (RELEASES[release].get(part, {}) for release in sorted(RELEASES))
    entries = (x.items() if isinstance(x, dict) else zip(x, x) for x in parts)
    return list({str(entry): entry for each in entries for entry in each}.values())


def each_of(part):
    return pytest.mark.parametrize("name, released", listed(part), ids=[x for x, _ in listed(part)])


def parameters(item):
    """As the list writes them: `name`, `name=default`, and a * before a keyword-only one."""
    has_init = inspect.isclass(item) and not issubclass(item, tuple)
    found = inspect.signature(item.__init__ if has_init else item).parameters
    return [
        ("*" if each.kind == each.KEYWORD_ONLY else "")
        + (name if each.default is each.empty else f"{name}={each.default!r}")
        for name, each in found.items()
        if name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def keeps_calls_working(released, now):
    by_position = [each for each in released if each[0] != "*"]
    added = set(now) - set(released)
    return (
        now[: len(by_position)] == by_position
        and set(released) <= set(now)
        and all("=" in x for x in added)
    )


@pytest.mark.parametrize(
    "now", [["b", "a=1"], ["a", "b=2"], ["a"], ["a", "b=1", "c"], ["a", "c=0", "b=1"]]
)
def test_a_break_is_found(now):
    assert keeps_calls_working(["a", "b=1"], ["a", "b=1", "c=2"])
    assert not keeps_calls_working(["a", "b=1"], now)


@each_of("names")
def test_a_name_keeps_its_arguments(name, released):
    item = functools.reduce(getattr, name.split(".")[1:], mmvoxel)
    if released is not None:
        released = [NEW_DEFAULTS.get(name, {}).get(each, each) for each in released]
        assert keeps_calls_working(released, parameters(item))


@each_of("settings")
def test_a_config_keeps_its_settings(name, released):
    released = [NEW_DEFAULTS.get(name, {}).get(each, each) for each in released]
    assert set(released) <= set(parameters(SETTINGS[name]))


@each_of("modules")
def test_a_module_for_custom_imports_stays(name, released):
    assert importlib.util.find_spec(name)


@pytest.mark.parametrize("release", sorted(RELEASES))
def test_the_registries_keep_their_names(release):
    importlib.import_module("mmvoxel.registry")
    in_mmcv1 = {"MODELS": "mmcv.cnn", "CONV_LAYERS": "mmcv.cnn", "DATASETS": "mmdet.datasets"}
    for registry, names in RELEASES[release]["registries"][HOST].items():
        module = in_mmcv1[registry] if HOST == "mmcv1" else "mmengine.registry"
        if is_installed(module.partition(".")[0]):
            parent = getattr(importlib.import_module(module), registry)
            assert [parent.get(f"mmvoxel.{name}").__name__ for name in names] == names


@needs_library
@each_of("schemas")
def test_an_op_keeps_the_schema_that_exported_programs_hold(name, released):
    assert str(getattr(torch.ops.mmvoxel, name).default._schema) == released


@each_of("extensions")
def test_a_stand_in_keeps_its_functions(name, released):
    assert set(released) <= set(functions_of(name))


@pytest.mark.parametrize("target", PACKAGES)
def test_a_stand_in_for_a_package_keeps_its_names(target, monkeypatch):
    for chooser in PACKAGES[target].choosers:  # another test may have imported one
        monkeypatch.delitem(sys.modules, chooser, raising=False)
    with mmvoxel.replace_ops(target):
        for module, released in listed(target.partition("==")[0]):
            assert set(released) <= set(dir(importlib.import_module(module))), module


@each_of("symbols")
def test_the_library_keeps_its_c_functions(name, released):
    assert hasattr(loader.library(), name)


@pytest.mark.any_stack
@each_of("variables")
def test_an_environment_variable_is_still_read(name, released):
    patterns = "plugin/**/*.py", "scripts/*.py", "csrc/**/*.cpp", "csrc/**/*.h"
    assert any(f'"{name}"' in file.read_text() for each in patterns for file in ROOT.glob(each))


def _parser(words):
    scripts = {
        "tools/train.py": "train",
        "tools/test.py": "test",
        "tools/create_data.py": "create-data",
    }
    parser = build_parser(scripts.get(words[0]))
    for word in words[1:]:
        (commands,) = (x for x in parser._actions if isinstance(x, argparse._SubParsersAction))
        parser = commands.choices[word]
    return parser


@pytest.mark.any_stack
@each_of("flags")
def test_a_command_keeps_its_flags(name, released):
    if name in ("tools/benchmark.py", "tools/gpu_check.py"):
        shown = set(re.findall(r"[\w-]+", python(ROOT / name, "--help")))
        assert set(re.findall(r"[\w-]+", " ".join(released))) <= shown
        return
    actions = _parser(name.split())._option_string_actions
    for flag, _, choices in (each.partition("=") for each in released):
        allowed = actions[flag].choices
        assert allowed is None or set(choices.split("|")) <= set(map(str, allowed))


@pytest.mark.parametrize(
    "script, flags",
    [
        ("train", "--resume-from --auto-resume --autoscale-lr --sync_bn --diff-seed --gpus"),
        ("test", "--gpu-collect --tmpdir"),
    ],
)
def test_the_flags_of_mmdet3ds_scripts_are_taken(script, flags):
    """The docs promise these without listing them."""
    shared = "--options", "--gpu-id", "--gpu-ids", "--local_rank", "--local-rank"
    assert {*flags.split(), *shared} <= set(build_parser(script)._option_string_actions)


@each_of("files")
def test_a_file_stays_and_a_config_reads(name, released):
    assert (ROOT / name).is_file()
    needs_mmdet3d = "/detectors/" in name and not (f"/{HOST}/" in name and is_installed("mmdet3d"))
    if name.startswith("configs/") and "/maptr/" not in name and not needs_mmdet3d:
        assert len(read_config(ROOT / name))
