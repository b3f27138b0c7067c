import pytest

from training_runs import tool


@pytest.mark.any_stack
def test_the_gpu_checks_dry_run(tmp_path):
    flags = ("--dry-run", "--patience", 6, "--report", tmp_path / "report.md")
    tool("gpu_check.py", *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    text = (tmp_path / "report.md").read_text()
    assert text.count(": passed (") == 5 and "needs a GPU" in text and "| dynamic" in text
