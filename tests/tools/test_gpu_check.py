import pytest

from training_runs import tool

pytestmark = pytest.mark.slow


@pytest.mark.any_stack
def test_the_gpu_checks_dry_run(tmp_path):
    flags = ("--dry-run", "--patience", 6, "--report", tmp_path / "report.md")
    tool("gpu_check.py", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    text = (tmp_path / "report.md").read_text()
    assert text.count(": passed (") == 4 and "| dynamic" in text
    assert text.count(": skipped (") == 4 and "-rfs tests/cuda/test_real_layers.py\n" in text


@pytest.mark.any_stack
def test_its_steps_see_the_packages_on_pythonpath(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('carried along')")
    flags = ("--dry-run", "--steps", "doctor", "--report", tmp_path / "report.md")
    tool("gpu_check.py", *flags, paths=[tmp_path])
    assert "carried along" in (tmp_path / "report.md").read_text()
