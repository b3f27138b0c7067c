"""Opens a checkpoint as a model that prepares its frames as training did."""

from __future__ import annotations

from ..workflow.predict import FramePredictor
from ..workflow.task import IndexTask
from .checkpoints import read_checkpoint
from .weights import expected_input, load_all_weights, task_for


def open_predictor(task: IndexTask, checkpoint_file: str) -> FramePredictor:
    checkpoint = read_checkpoint(checkpoint_file)
    task = task_for(task, checkpoint)
    predictor = FramePredictor(task, expected_input(checkpoint, task))
    load_all_weights(predictor.model, checkpoint, task)
    return predictor
