import pytest


@pytest.fixture(autouse=True)
def _exact_float32(allow_tf32):
    """Before 1.12, torch rounds to TF32 by default, and our convolutions follow it."""
    allow_tf32(False)
