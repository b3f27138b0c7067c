import pytest

from report_tests import report

pytestmark = pytest.mark.any_stack


@pytest.fixture
def outcome(tmp_path, capsys):
    """Of a report on stacks that skipped tests for these reasons."""

    def of(*stacks):
        for at, reasons in enumerate(stacks):
            skips = {x: f'<skipped message="{why}"/>' * bool(why) for x, why in reasons.items()}
            cases = (
                f'<testcase classname="t" name="{x}" time="2">{skips[x]}</testcase>' for x in skips
            )
            (tmp_path / f"{at}.xml").write_text(f"<testsuite>{''.join(cases)}</testsuite>")
        return report(sorted(tmp_path.iterdir())), capsys.readouterr().out

    return of


def test_a_test_that_every_stack_skipped_fails_it(outcome):
    passed, said = outcome(dict(a="needs x", b="needs y", c="needs a GPU"), dict(a="needs x", b=""))
    assert not passed and said.splitlines() == [
        "0: 6 s of tests, most in t 6",
        "1: 4 s of tests, most in t 4",
        "t::a was skipped on every stack: needs x",
    ]


def test_without_the_data_it_passes_and_says_where_each_file_comes_from(outcome):
    passed, said = outcome(dict(a="needs x", b=""), dict(a="needs data: set MMVOXEL_DATA"))
    assert passed and "t: 1 skipped for lack of the real data" in said
    assert all(each in said for each in ("MMVOXEL_DATA", "kitti/000000.bin", "argoverse/av2-api"))
