"""Opens a checkpoint as a model that prepares its frames as training did."""

from __future__ import annotations

from ..maps.predict import FramePredictor
from ..maps.task import MapTask
from .checkpoints import read_checkpoint
from .weights import expected_input, load_all_weights, task_for


def open_predictor(task: MapTask, checkpoint_file: str) -> FramePredictor:
    checkpoint = read_checkpoint(checkpoint_file)
    task = task_for(task, checkpoint)
    model = task.build_model()
    load_all_weights(model, checkpoint, task)
    return FramePredictor(model, task.dataset_settings("test"), expected_input(checkpoint, task))
