"""Which tests run on which stack. The default stack runs all that it can, and each other stack runs
what can differ on it."""

_NEWER_OR_OLDER_TORCH = (
    "tests/standins/test_spconv_projects.py",
    "tests/export/test_tracing.py",
    "tests/io/test_torch_files.py",
    "tests/ops/test_autograd.py",
    "tests/ops/test_every_kernel.py",
    "tests/sparse/test_odd_tensors.py",
    "tests/standins/test_extension_functions.py",
    "tests/standins/test_point_stand_ins.py",
    "tests/standins/test_run.py",
)
_ANOTHER_MMCV = (
    "tests/cli/test_doctor.py",
    "tests/released/",
    "tests/standins/test_registry.py",
    "tests/standins/test_replace_forks.py::test_custom_imports",
    "tests/standins/test_replace_mmcv.py",
    "tests/standins/test_replace_spconv.py",
)
# The rest of training is the same in mmcv 1.4, which `maptr` has.
_LAST_RUNNER_OF_MMCV1 = (
    "tests/train/test_config.py",
    "tests/train/test_recipe.py",
    "tests/train/test_resume.py::test_a_run_killed_while_saving",
    "tests/train/test_resume.py::test_a_run_with_averaged_weights",
    "tests/train/test_resume.py::test_the_schedule_follows_the_config",
    "tests/train/test_resume.py::test_two_ranks",
)
_PEERS = (
    "tests/tools/test_benchmark.py::test_the_benchmark_checks_and_times_every_installed_peer",
    "tests/tools/test_benchmark.py::test_the_detector_ops_agree",
)
_DIFFERS = {
    "maptr": ("tests/",),  # the oldest Python, torch and runner
    "mmcv1": (*_NEWER_OR_OLDER_TORCH, *_ANOTHER_MMCV, *_LAST_RUNNER_OF_MMCV1, *_PEERS),
    "mmcv2": _ANOTHER_MMCV,  # it has the torch of mmcv1
    "lite": (*_NEWER_OR_OLDER_TORCH, *_ANOTHER_MMCV),
}
# Slow, and quicker tests there run the same code of the package.
_SAME_ON_THE_OLDEST = (
    "tests/cameras/test_live.py::test_ddads_frames_one_by_one",
    "tests/tools/test_benchmark.py",
)
# A test that needs one of these runs on these stacks. The default stack has none of them.
_INSTALLED_ON = {
    **dict.fromkeys(["mmcv", "mmdet3d"], tuple(_DIFFERS)),
    "mmcv._ext": ("mmcv1", "mmcv2"),
    "mmcv1": ("maptr", "mmcv1"),
    "nuscenes": ("mmcv1", "lite"),
    "spconv": ("mmcv1",),
    **dict.fromkeys(["numba", "onnxruntime", "openvino", "torchvision"], ("lite",)),
}
# mmcv 1.x on the torch of `lite`. They run only these files, and what names them in `only_on`.
REPAIRED = ("mmcv140", "mmcv172")
_OF_REPAIRS = ("tests/standins/test_checkpoints.py", "tests/standins/test_repair_limits.py")
STACKS = ("torch", *_DIFFERS, *REPAIRED)


def runs_on(stack, test):
    for mark in test.iter_markers():  # a test's own come before its file's
        if mark.name in ("any_stack", "only_on"):
            return stack in (mark.args or ["torch"])
    if stack == "torch":
        return True
    if stack in REPAIRED:
        return test.nodeid.startswith(_OF_REPAIRS)
    needs = {name for mark in test.iter_markers("needs") for name in mark.args}
    if any(stack in _INSTALLED_ON.get(name, ()) for name in needs):
        return True
    backend = getattr(test, "callspec", None) and test.callspec.params.get("device")
    if backend in ("portable", "shuffled"):  # native code, which no stack changes
        return False
    if stack == "maptr" and test.nodeid.startswith(_SAME_ON_THE_OLDEST):
        return False
    return test.nodeid.startswith(_DIFFERS[stack])
