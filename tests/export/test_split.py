"""`mmvoxel export --split`, and the C++ example that runs its branch."""

import json
import os
import re
import sys
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from benchmarks import exported_model

import build_native
from mmvoxel import StaticBranch
from mmvoxel.data.polylines import Polylines
from mmvoxel.export.maps import differences
from mmvoxel.predict import MapPredictor
from onnx_files import (
    LOW_GROUND,
    as_polylines,
    assert_map_in_each_runtime,
    assert_standard,
    save_responsive,
    ten_sweeps,
)
from runtimes import in_each_runtime
from support import ROOT, run
from training_runs import Command, tiny_config, train

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.needs("onnxruntime"),
]


@pytest.fixture(scope="module")
def split(trained, simulated_root, tmp_path_factory):
    file, index = tmp_path_factory.mktemp("split") / "head.onnx", simulated_root / "val.jsonl"
    weights = save_responsive(trained.config, trained.checkpoint, index, file.with_suffix(".pth"))
    model = trained.config, weights
    flags = "--out", file, "--split", "--max-points", 280_000, "--check", index
    said = Command("export", *model, *flags).wait()
    return SimpleNamespace(file=file, branch=file.with_suffix(".branch"), model=model, said=said)


def _build_example(folder, *options):
    (folder / "mmvoxel").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m mmvoxel "$@"\n')
    (folder / "mmvoxel").chmod(0o755)
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "PYTHONPATH": ROOT / "plugin"}
    example = run(folder / "mmvoxel", "where", "example", env=variables).strip()
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
    run("cmake", "-S", example, "-B", folder / "build", strict, *options, env=variables)
    run("cmake", "--build", folder / "build")
    return folder / "build/bev_map"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return _build_example(tmp_path_factory.mktemp("example"))


def test_the_dense_file_is_fixed_and_names_its_branch(split):
    import onnx

    assert_standard(split.file, is_split=True)
    facts = {each.key: json.loads(each.value) for each in onnx.load(split.file).metadata_props}
    assert facts["branch_crc32"] == zlib.crc32(split.branch.read_bytes())
    assert "(points: 300,000), thinned: scores" in split.said and "takes bev." in split.said
    *_, eager, both = exported_model.run(*map(str, (*split.model, split.file)), True, 0)
    assert eager.startswith("| eager") and both.startswith("| onnxruntime")


@pytest.mark.needs("data")
def test_the_example_and_the_dense_file_give_the_predictors_polylines(split, program, tmp_path):
    import onnx

    shape = [x.dim_value for x in onnx.load(split.file).graph.input[0].type.tensor_type.shape.dim]
    predictor = MapPredictor(*split.model, options=[LOW_GROUND])
    sweeps, frames, expected = ten_sweeps(), [], []
    spoiled = sweeps[::9].copy()
    spoiled[::3, :3], spoiled[1::7, 3], spoiled[2::11, 4] = 0, np.nan, np.inf
    for points in (sweeps, spoiled, sweeps[:1], sweeps[:0]):
        points.tofile(tmp_path / "cloud.bin")
        run(program, split.branch, tmp_path / "cloud.bin", tmp_path / "map.bin")
        frames.append({"bev": np.fromfile(tmp_path / "map.bin", "f4").reshape(shape)})
        expected.append(as_polylines(predictor(points, score_thr=0, merged=True)))
    assert differences(expected[0], expected[1])[1] > 0.01
    for runtime, outputs in in_each_runtime(split.file, frames):
        for (scores, labels, lines), wanted in zip(outputs, expected):
            apart = differences(Polylines(lines, labels, scores), wanted)
            assert apart[0] < 1e-4 and apart[1] < 0.01, runtime


def test_the_example_names_what_is_wrong(split, program, tmp_path):
    cloud, out = tmp_path / "cloud.bin", tmp_path / "map.bin"
    for floats, branch, more, cause in [
        (5, split.file, [], "is not a branch's"),
        (5, tmp_path / "absent", [], "cannot read"),
        (4, split.branch, [], "float32 rows of 5 columns"),
        (5 * 280_001, split.branch, [], "larger --max-points"),
        (5, split.branch, ["cuda"], "usage:"),
    ]:
        np.ones(floats, "f4").tofile(cloud)
        assert cause in run(program, branch, cloud, out, *more, succeeds=False)
        assert not out.exists()


@pytest.mark.skipif(not build_native.find_nvcc(), reason="needs nvcc")
def test_the_example_compiles_for_cuda(tmp_path):
    source, header = ROOT / "examples/bev_map/bev_map.cpp", f"-I{build_native.CSRC}"
    flags = "-std=c++17", "-DWITH_CUDA", "-c", "-o", tmp_path / "example.o"
    run(build_native.find_nvcc(), *flags, header, source)
    assert "cudaMemcpy" in run("nm", tmp_path / "example.o")


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--max-points 9", "are for --split"),
        ("--split --cameras 2", "a model that has cameras"),
        ("--split --max-rows 9 9", "levels: the voxels"),
        ("--split --max-points 9 --check INDEX", "'val_000000', of .* overflows the branch"),
        ("--out other.onnx", "other.onnx is there, and mmvoxel did not write it"),
        ("--split --out a.branch", "end it in .onnx"),
        ("--split --out notes.onnx", "notes.branch is there, and mmvoxel did not write it"),
    ],
)
def test_flags_are_honoured_or_refused(
    trained, simulated_root, command, tmp_path, monkeypatch, flags, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.branch").write_text("mine")
    (tmp_path / "other.onnx").write_bytes(b"\x08\x09\x12\x05keras")
    words = [simulated_root / "val.jsonl" if x == "INDEX" else x for x in flags.split()]
    status, said = command("export", trained.config, trained.checkpoint, *words)
    assert status == 1 and re.search(cause, said) and len(os.listdir()) == 2


def test_max_voxels_is_reported_and_is_not_taken_for_a_lack_of_room(
    split, simulated_root, tmp_path
):
    file, index = tmp_path / "capped.onnx", simulated_root / "val.jsonl"
    cap = "--cfg-options", "model.lidar_encoder.voxelize.max_voxels=100"
    said = Command("export", *split.model, "--out", file, "--split", "--check", index, *cap).wait()
    assert "max_voxels=100 dropped" in said and "max_voxels" not in split.said
    cloud = torch.rand(2000, 5) * torch.tensor([20, 10, 1, 1, 0])
    flags = [StaticBranch.load(x)([cloud])[1] for x in (file.with_suffix(".branch"), split.branch)]
    assert flags == [True, False]


@pytest.mark.needs("torchvision")
def test_a_fusion_model_splits_with_room_for_its_cameras(simulated_root, command, tmp_path):
    config, index = tiny_config(tmp_path, simulated_root), simulated_root / "val.jsonl"
    text = config.read_text().replace("lidar_small", "fusion_small")
    config.write_text(text + "dataset = dict(images=dict(size=(32, 104)))\n")
    train(config, tmp_path, "--no-validate")
    weights = save_responsive(config, tmp_path / "epoch_2.pth", index, tmp_path / "model.pth")
    words = "export", config, weights, "--out", tmp_path / "head.onnx", "--split", "--check", index
    assert "give the number of cameras" in command(*words)[1]
    assert "but --cameras is 1" in command(*words, "--cameras", 1)[1]
    assert "takes bev, images, pixel_to_lidar" in Command(*words, "--cameras", 6).wait()
    assert_standard(tmp_path / "head.onnx", is_split=True)
    assert_map_in_each_runtime(tmp_path / "head.onnx", config, weights, index, cameras=6)
