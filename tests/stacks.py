"""Which tests run on which stack, so that CI repeats only what a stack can change."""

# These depend on the version of torch or of mmcv, though they run without mmdet3d.
_ON_EVERY_STACK = (
    "tests/cli/test_doctor.py",
    "tests/export/test_tracing.py",
    "tests/standins/test_extension_functions.py",
    "tests/standins/test_point_stand_ins.py",
    "tests/standins/test_registry.py",
    "tests/standins/test_replace_forks.py::test_custom_imports",
    "tests/standins/test_replace_mmcv.py",
    "tests/standins/test_replace_spconv.py",
    "tests/standins/test_run.py",
    "tests/io/test_torch_files.py",
    "tests/ops/test_autograd.py",
    "tests/ops/test_every_kernel.py",
    "tests/released/",
    "tests/sparse/test_odd_tensors.py",
)
_ALSO = {
    "maptr": ("tests/",),  # the oldest Python, torch and runner
    # The last runner of mmcv 1.x, and the benchmark's peers.
    "mmcv1": (
        "tests/train/test_config.py",
        "tests/train/test_recipe.py",
        "tests/train/test_resume.py",
        "tests/tools/test_benchmark.py",
    ),
    "mmcv2": (),
    # No torchvision imports beside the default stack's torch, and only this one has ONNX.
    "lite": ("tests/cameras/", "tests/export/"),
}
_HOSTS = {"mmcv", "mmcv._ext", "mmcv1", "mmdet3d", "nuscenes", "spconv"}
STACKS = ("torch", *_ALSO)


def runs_on(stack, test):
    if stack == "torch":
        return True
    if test.get_closest_marker("any_stack"):
        return False
    only = test.get_closest_marker("only_on")
    if only:
        return stack in only.args
    if _HOSTS & {name for mark in test.iter_markers("needs") for name in mark.args}:
        return True
    backend = getattr(test, "callspec", None) and test.callspec.params.get("device")
    if backend in ("portable", "shuffled"):  # native code, which no stack changes
        return False
    return test.nodeid.startswith(_ON_EVERY_STACK + _ALSO[stack])
