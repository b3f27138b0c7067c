"""All that a release let users name still works. RELEASE.json lists it, and never changes."""

import argparse
import functools
import importlib
import inspect
import json
import re
from pathlib import Path

import pytest

import mmvoxel.predict
from mmvoxel.cli.main import build_parser
from mmvoxel.data.augment import Augmentation
from mmvoxel.hosts import is_installed
from mmvoxel.hosts.config import read_config
from mmvoxel.maps.head import MapHead
from mmvoxel.maps.losses import LossConfig
from mmvoxel.maps.neck import BevNeck
from support import ROOT, python
from training_runs import HOST

RELEASED = json.loads(Path(__file__).with_name("0.1.0.json").read_text())
SETTINGS = {
    "model": mmvoxel.MapTRv2Lidar,
    "model.head": MapHead,
    "model.neck": BevNeck,
    "model.loss": LossConfig,
    "dataset": mmvoxel.MapDataset,
    "augment": Augmentation,
}


def parameters(item):
    """As the list writes them: `name`, `name=default`, and a * before a keyword-only one."""
    found = inspect.signature(item.__init__ if inspect.isclass(item) else item).parameters
    return [
        "*" * (each.kind == each.KEYWORD_ONLY)
        + name
        + f"={each.default!r}" * (each.default is not each.empty)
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


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_keeps_its_arguments(name):
    item, released = (
        functools.reduce(getattr, name.split(".")[1:], mmvoxel),
        RELEASED["names"][name],
    )
    assert released is None or keeps_calls_working(released, parameters(item))


@pytest.mark.parametrize("place", RELEASED["settings"])
def test_a_config_keeps_its_settings(place):
    assert set(RELEASED["settings"][place]) <= set(parameters(SETTINGS[place]))


def test_the_modules_for_custom_imports_stay():
    assert all(map(importlib.util.find_spec, RELEASED["modules"]))


def test_the_registries_keep_their_names():
    importlib.import_module("mmvoxel.registry")
    modules = {"MODELS": "mmcv.cnn", "DATASETS": "mmdet.datasets"} if HOST == "mmcv1" else {}
    for registry, names in RELEASED["registries"][HOST].items():
        module = modules.get(registry, "mmengine.registry")
        if is_installed(module.partition(".")[0]):
            parent = getattr(importlib.import_module(module), registry)
            assert [parent.get(f"mmvoxel.{name}").__name__ for name in names] == names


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
@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command):
    words = command.split()
    if words[0] in ("tools/benchmark.py", "tools/gpu_check.py"):
        offered = set(re.findall(r"[\w-]+", python(ROOT / command, "--help")))
        assert set(re.findall(r"[\w-]+", " ".join(RELEASED["flags"][command]))) <= offered
        return
    actions = _parser(words)._option_string_actions
    for flag, _, choices in (each.partition("=") for each in RELEASED["flags"][command]):
        offered = actions[flag].choices
        assert offered is None or set(choices.split("|")) <= set(map(str, offered))


@pytest.mark.parametrize("file", RELEASED["files"])
def test_a_file_stays_and_a_config_reads(file):
    assert (ROOT / file).is_file()
    needs_host = "/detectors/" in file and not (f"/{HOST}/" in file and is_installed("mmdet3d"))
    if file.startswith("configs/") and "/maptr/" not in file and not needs_host:
        assert len(read_config(ROOT / file))
