"""No op escapes the checks of tests/op_case.py."""

import torch

from mmvoxel._native import abi, launch, operator
from op_case import every_case


def test_every_registered_op_has_one_record():
    assert sorted(case.op for case in every_case() if case.op) == sorted(operator.OPS)


def test_the_records_of_differentiable_ops_ask_for_gradients():
    for case in every_case():
        given = (x[0] if isinstance(x, list) else x for call in case.calls(9) for x in call)
        asks = any(getattr(each, "requires_grad", False) for each in given)
        assert asks == bool(case.op and operator.OPS[case.op].has_gradient), case


def test_the_records_reach_every_entry_point_of_the_header(monkeypatch):
    reached, run = set(), launch.Launcher.run
    monkeypatch.setattr(launch.Launcher, "run", lambda *call: (reached.add(call[1]), run(*call)))
    with torch.no_grad():
        for case in every_case():
            case.call(*case.calls(9)[0])
    assert reached == {op for op in abi.OPS if not op.startswith("branch_")}  # a layer's own
