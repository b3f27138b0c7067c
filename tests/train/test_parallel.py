import pytest
from torch import nn

from mmvoxel import distributed
from mmvoxel.sparse.norms import SyncBatchNorm
from mmvoxel.train.config import load_for_training
from mmvoxel.train.run import TrainFlags
from training_runs import tiny_config


def _parallelize(tmp_path, monkeypatch, text):
    config = tiny_config(tmp_path)
    config.write_text(config.read_text() + text)
    monkeypatch.setattr(distributed, "is_distributed", lambda: True)
    model = nn.Sequential(nn.BatchNorm2d(3))
    run = load_for_training(config, (), None, TrainFlags())
    return model, run.parallel.wrap(model, lambda _, **options: options)


def test_the_settings_reach_the_wrapper_and_the_norms(tmp_path, monkeypatch):
    text = "sync_bn = 'torch'\nfind_unused_parameters = True\n"
    text += "model_wrapper_cfg = dict(type='MMDistributedDataParallel', broadcast_buffers=True)"
    model, options = _parallelize(tmp_path, monkeypatch, text)
    assert options == dict(device_ids=None, broadcast_buffers=True, find_unused_parameters=True)
    assert type(model[0]) is SyncBatchNorm


@pytest.mark.parametrize(
    "text, message",
    [
        ("sync_bn = 'apex'", "sync_bn is 'apex'"),
        ("model_wrapper_cfg = dict(type='MMFullyShardedDataParallel')", "trains only under"),
        ("model_wrapper_cfg = dict(find_unused=True)", "setting 'find_unused'; it takes"),
        (
            "find_unused_parameters = True\nmodel_wrapper_cfg = dict(find_unused_parameters=False)",
            "keep one",
        ),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(tmp_path, monkeypatch, text, message):
    with pytest.raises(ValueError, match=message):
        _parallelize(tmp_path, monkeypatch, text)
