"""The raw config goes no further than the code that reads it and its runner's adapter."""

import ast
import sys
from pathlib import Path

import pytest
import torch

import mmvoxel
from mmvoxel.train import commands
from mmvoxel.train.config import load_for_training
from mmvoxel.train.run import TrainFlags
from mmvoxel.train.training import Training
from support import FRESH
from training_runs import HOST, tiny_config

PACKAGE = Path(mmvoxel.__file__).parent
READING = "train/config.py", "train/overrides.py", "train/saved_config.py"
ADAPTERS = "train/runners/mmcv1/", "train/runners/mmengine/"
GETTERS = {("settings.py", "value_at"), ("other_packages.py", "as_dict")}  # which those call


def _functions_that_see_it(config, work_dir):
    """Ours that hold a `Config` in an argument or a variable, up to a run's first step."""
    found, start = set(), f"{PACKAGE}/"

    def watch(frame, event, result):
        code = frame.f_code
        if event in ("call", "return") and code.co_filename.startswith(start):
            kinds = {type(each).__name__ for each in frame.f_locals.values()}
            if "Config" in kinds and not code.co_name.startswith("<"):
                found.add((code.co_filename[len(start) :], code.co_name))

    Training.seed_epoch = lambda self, epoch: sys.exit()
    sys.setprofile(watch)
    with pytest.raises(SystemExit):
        run = load_for_training(config, (), None, TrainFlags(work_dir=str(work_dir)))
        commands.train(run, torch.device("cpu"))
    sys.setprofile(None)
    return found


@pytest.mark.slow
def test_nothing_else_sees_it_on_the_way_to_the_first_step(simulated_root, tmp_path):
    config = tiny_config(tmp_path, simulated_root)
    with FRESH.Pool(1) as pool:
        found = pool.apply(_functions_that_see_it, (config, tmp_path / "work"))
    assert {("train/config.py", "task_of"), (f"train/runners/{HOST}/indexed.py", "train")} <= found
    assert not {each for each in found - GETTERS if not each[0].startswith(READING + ADAPTERS)}


@pytest.mark.any_stack
def test_only_the_adapters_take_it_from_a_run():
    takers = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if getattr(node, "attr", None) == "raw_config"
        or (isinstance(node, ast.alias) and node.name in ("read_config", "RawConfig"))
    }
    assert takers and all(each.startswith(READING + ADAPTERS) for each in takers)
