import numpy as np
import pytest

from mmvoxel.train.loss_history import LossHistory

pytestmark = pytest.mark.any_stack
FALLING = (np.geomspace(200, 15, 300) * np.random.default_rng(0).lognormal(0, 0.4, 300)).tolist()
RUNS = {
    "noisy": (FALLING, False),
    "an empty first sample": ([0.1, *FALLING], False),
    "one bad label": ([*FALLING, 1e7, 15, 14], False),
    "a bad last batch": ([*FALLING, 15, 1e7], False),
    "a spike that heals": ([*FALLING, *np.geomspace(1e5, 14, 200)], False),
    "a restart of the schedule": ([*FALLING, *[60] * 100], False),
    "fitted to nothing, and shaken": ([*np.geomspace(20, 1e-4, 300), *[0.5] * 9], False),
    "resumed at a rate of 100": ([15, 1.9e8, 3e5, 900, 50, 45], True),
    "a small blow-up": ([*FALLING, 400, *[70] * 100], True),
    "a slow rise": ([*FALLING, *np.geomspace(15, 500, 2000)], True),
    "one lucky batch": ([*FALLING, 1e6, *[70] * 20, 20, 70, 70], True),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_has_diverged_if_it_blew_up_and_stays_high(name):
    losses, has_diverged = RUNS[name]
    history, usual = LossHistory(), []
    for loss in losses:
        history = LossHistory(**vars(history))  # as on resuming
        history.add(loss)
        usual.append(history.is_usual)
    assert history.stays_high == has_diverged
    if has_diverged:
        assert not any(usual[-5:])
