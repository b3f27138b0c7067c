"""Each file in stored/ holds a release's model arguments and weights, a cloud, and its prediction.

Never remake one: if it stops passing, users' checkpoints need a migration.
"""

from pathlib import Path

import numpy as np
import pytest
import torch

from mmvoxel.engine.checkpoints import load_weights
from mmvoxel.maps.model import MapTRv2Lidar


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_releases_checkpoint_predicts_what_it_did(release):
    path = Path(__file__).parent / f"stored/{release}.pth"
    stored = torch.load(path)
    model = MapTRv2Lidar(**stored["arguments"])
    load_weights(model, str(path))
    (found,) = model.eval().predict([stored["points"]])
    np.testing.assert_allclose(found.lines, stored["lines"], atol=1e-3)
    np.testing.assert_allclose(found.scores, stored["scores"], atol=1e-4)
