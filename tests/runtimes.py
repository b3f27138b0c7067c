"""The runtimes in which an exported file must give the model's results."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from mmvoxel.other_packages import is_installed
from support import run

# One environment cannot import two versions, so scripts/setup_env.sh puts this one aside.
OLD_ONNXRUNTIME = Path(os.environ.get("OLD_ONNXRUNTIME", f"{sys.prefix}/old-onnxruntime"))
_IN_OLD_ONNXRUNTIME = """
import sys
import numpy, onnxruntime
assert onnxruntime.__version__.startswith("1.17.")
session = onnxruntime.InferenceSession(sys.argv[1])
for path in sys.argv[2:]:
    numpy.savez(path, *session.run(None, dict(numpy.load(path))))
"""


def in_onnxruntime(file, frames):
    import onnxruntime

    session = onnxruntime.InferenceSession(str(file))
    return [session.run(None, inputs) for inputs in frames]


def in_old_onnxruntime(file, frames):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{at}.npz") for at in range(len(frames))]
        for path, inputs in zip(paths, frames):
            np.savez(path, **inputs)
        variables = {"PYTHONPATH": OLD_ONNXRUNTIME}
        run(sys.executable, "-c", _IN_OLD_ONNXRUNTIME, file, *paths, env=variables)
        return [list(np.load(path).values()) for path in paths]


def in_openvino(file, frames):
    """As the manual says to: left alone, it computes in bfloat16 on a CPU that has that."""
    import openvino

    model = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [list(model(inputs).to_tuple()) for inputs in frames]


IS_INSTALLED = {
    in_onnxruntime: is_installed("onnxruntime"),
    in_old_onnxruntime: OLD_ONNXRUNTIME.is_dir(),
    in_openvino: is_installed("openvino"),
}


def in_each_runtime(file, frames):
    """Yields each installed runtime's name, and its outputs for each frame's inputs by name."""
    for runtime in filter(IS_INSTALLED.get, IS_INSTALLED):
        yield runtime.__name__, runtime(file, frames)
