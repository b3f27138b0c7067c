"""`mmvoxel export`, and predicting from a merged cloud as the exported model does."""

import json
import re
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from benchmarks import exported_model

from mmvoxel.data.index import write_index
from mmvoxel.data.polylines import Polylines
from mmvoxel.data.recordings.frames import frames_in
from mmvoxel.export import writing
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
from rigs import write_folder
from runtimes import in_each_runtime
from support import ROOT, run
from training_runs import Command, tiny_config, train

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
CAPS = [f"model.lidar_encoder.voxelize.{x}" for x in ("max_voxels=[9000,500]", "max_num_points=4")]


@pytest.fixture(scope="module")
def exported(trained, simulated_root, tmp_path_factory):
    """The caps are no part of what weights mean, so they can be set low enough to bite."""
    file = tmp_path_factory.mktemp("export") / "model.onnx"
    index, weights = simulated_root / "val.jsonl", file.with_suffix(".pth")
    model = trained.config, save_responsive(trained.config, trained.checkpoint, index, weights)
    flags = "--out", file, "--check", index, "--cfg-options", *CAPS
    said = Command("export", *model, *flags).wait(seconds=900)
    return SimpleNamespace(
        file=file,
        said=said,
        model=model,
        predictor=MapPredictor(*model, options=[*CAPS, LOW_GROUND]),
    )


@pytest.mark.needs("onnxruntime")
def test_the_file_is_standard_and_says_what_it_predicts(exported):
    import onnx

    model = onnx.load(exported.file)
    facts = {each.key: json.loads(each.value) for each in model.metadata_props}
    assert facts["classes"] == ["divider", "ped_crossing", "boundary"]
    assert facts["point_cloud_range"] == [-24, -12, -1, 24, 12, 3]
    assert_standard(exported.file, is_split=False)
    assert [x.name for x in (*model.graph.input, *model.graph.output)] == [
        "points",
        "scores",
        "labels",
        "polylines",
    ]
    assert "The frame 'val_000002': scores differ by" in exported.said
    assert (facts["max_voxels"], facts["max_num_points"]) == (500, 4)
    for cap in ("max_voxels=500", "max_num_points=4"):
        assert re.search(f"{cap} dropped [\\d,]+ of the .* would drop none", exported.said)


@pytest.mark.needs("onnxruntime", "data")
def test_real_clouds_give_the_predictors_results(exported):
    sweeps = ten_sweeps()
    spoiled = sweeps[::9].copy()
    spoiled[::3, :3], spoiled[1::7, 3], spoiled[2::11, 4] = 0, np.nan, np.inf
    clouds = sweeps, spoiled, sweeps[:1], sweeps[:0]
    expected = [as_polylines(exported.predictor(x, score_thr=0, merged=True)) for x in clouds]
    for runtime, outputs in in_each_runtime(exported.file, [{"points": x} for x in clouds]):
        for (scores, labels, lines), wanted in zip(outputs, expected):
            apart = differences(Polylines(lines, labels, scores), wanted)
            print(runtime, "scores and lines differ by", apart)
            assert apart[0] < 1e-4 and apart[1] < 0.01 and (np.diff(scores) <= 0).all(), runtime


def _check_the_manuals_script(file, predictor, index, folder):
    page = (ROOT / "docs/export.md").read_text()
    (script,) = re.findall(r"```python\n(import json.*?)```", page, re.S)
    without = "import sys; sys.modules.update(torch=None, mmvoxel=None)\n"
    run(sys.executable, "-c", without + script, file, index, folder / "results.json")
    expected = dict(predictor.predict_dataset(index, score_thr=0))
    frames = json.loads((folder / "results.json").read_text())["results"]
    assert [frame["sample_token"] for frame in frames] == list(expected)
    for frame in frames:
        pair = map(as_polylines, (frame["vectors"], expected[frame["sample_token"]]))
        assert max(differences(*pair)) < 1e-3


@pytest.mark.needs("onnxruntime")
def test_the_manuals_script_needs_no_torch(exported, simulated_root, tmp_path):
    index = simulated_root / "val.jsonl"
    _check_the_manuals_script(exported.file, exported.predictor, index, tmp_path)


@pytest.mark.needs("onnxruntime")
def test_nothing_is_written_if_the_results_differ(
    exported, trained, tmp_path, monkeypatch, command
):
    import onnx

    monkeypatch.setattr(writing, "_to_onnx", lambda *_: onnx.load(exported.file))
    out = shutil.copy(exported.file, tmp_path / "earlier.onnx")
    status, said = command("export", *exported.model, "--out", out)  # no caps
    assert status == 1 and "nothing was written. A made-up frame (points: 300,000)" in said
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == exported.file.read_bytes()
    status, said = command("export", trained.config, "absent", "--out", trained.checkpoint)
    assert status == 1 and "mmvoxel did not write it" in said
    with pytest.raises(AssertionError, match="does not give the scores"):
        list(exported_model.run(trained.config, trained.work / "epoch_1.pth", str(out), True, 0))


@pytest.mark.needs("onnxruntime", "torchvision")
def test_a_camera_model_takes_any_number_of_cameras(simulated_root, tmp_path):
    config = tiny_config(tmp_path, simulated_root)
    text = config.read_text().replace("lidar_small", "fusion_small")
    config.write_text(
        text + "dataset = dict(images=dict(size=(32, 104)))\nmodel['lidar_encoder'] = None\n"
    )
    train(config, tmp_path, "--no-validate")
    index = simulated_root / "val.jsonl"
    weights = save_responsive(config, tmp_path / "epoch_2.pth", index, tmp_path / "model.pth")
    flags = "--out", tmp_path / "model.onnx", "--check", index
    said = Command("export", config, weights, *flags).wait(seconds=900)
    assert "(cameras: 1)" in said and "takes images, pixel_to_lidar, calibration." in said
    assert_standard(flags[1], is_split=False)
    assert_map_in_each_runtime(flags[1], config, weights, index)

    alone = "--out", tmp_path / "one.onnx", "--split", "--cameras", 1
    assert "(cameras: 1): scores differ" in Command("export", config, weights, *alone).wait()
    assert not (tmp_path / "one.branch").exists()

    shutil.rmtree(write_folder(tmp_path / "bent", distortion=[-0.3, 0, 0, 0]) / "polylines")
    (tmp_path / "bent/images/back/2.png").unlink()
    frames = frames_in(tmp_path / "bent")
    about = dict(source="custom", root=frames.root, classes=["kerb"], map_range=None)
    write_index(tmp_path / "bent.jsonl", frames.samples, **about)
    for each in (index, tmp_path / "bent.jsonl"):
        _check_the_manuals_script(flags[1], MapPredictor(config, weights), each, tmp_path)


@pytest.mark.any_stack
def test_lines_may_swap_only_if_their_scores_tie():
    lines, labels = np.arange(4.0)[:, None, None] * np.ones((4, 2, 2)), np.zeros(4, int)
    tied = Polylines(lines, labels, np.array([0.9, 0.5, 0.5, 0.1]))
    assert differences(tied._replace(lines=lines[[0, 2, 1, 3]]), tied) == (0, 0)
    assert differences(tied._replace(lines=lines[[1, 0, 2, 3]]), tied)[1] > 1
    assert differences(tied._replace(labels=labels + 1), tied)[1] > 1
    level = tied._replace(scores=np.zeros(4))
    assert differences(level._replace(lines=lines + 0.5), level)[1] > 0.5


@pytest.mark.any_stack
def test_a_fifth_column_is_a_time_lag_only_in_a_merged_cloud(trained, tmp_path, command):
    predictor = MapPredictor(trained.config, trained.checkpoint)
    points = np.random.default_rng(0).random((900, 5), "f4") * np.float32([20, 10, 1, 99, 5])
    plain, merged = (predictor(points, score_thr=0, merged=each) for each in (False, True))
    assert plain == predictor(points[:, :4], score_thr=0) != merged
    assert merged == predictor(np.vstack([[0, 0, 0, 9, 0], points]), score_thr=0, merged=True)
    scores, _, _ = predictor.as_module()(torch.from_numpy(points))
    np.testing.assert_allclose(scores.detach(), as_polylines(merged).scores, atol=1e-6)

    np.save(tmp_path / "a.npy", points)
    flags = "--merged", "--score-thr", 0, "--out-dir", tmp_path
    assert (
        command("predict", trained.config, trained.checkpoint, tmp_path / "a.npy", *flags)[0] == 0
    )
    assert json.loads((tmp_path / "a.json").read_text())["vectors"] == merged
    for cloud, cause in [(points[:, :4], "has 4 columns"), (points * [1, 1, 1, 1, 6], "the ring")]:
        with pytest.raises(ValueError, match=cause):
            predictor(cloud, merged=True)
