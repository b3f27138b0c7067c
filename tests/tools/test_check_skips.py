from check_skips import never_run


def test_ci_notices_a_test_that_every_stack_skipped(tmp_path):
    stacks = [{"a": "needs x", "b": "needs y", "c": "needs a GPU"}, {"a": "needs x", "b": None}]
    for at, reasons in enumerate(stacks):
        skips = {
            name: f'<skipped message="{why}"/>' if why else "" for name, why in reasons.items()
        }
        cases = (f'<testcase classname="t" name="{x}">{skips[x]}</testcase>' for x in skips)
        (tmp_path / f"{at}.xml").write_text(f"<testsuite>{''.join(cases)}</testsuite>")
    assert never_run(list(tmp_path.iterdir())) == {"t::a": "needs x"}
