import json

import pytest


def sample(token, y, **more):
    vector = {"pts": [[0, y], [10, y]], "pts_num": 2, "cls_name": "divider", "type": 0, **more}
    return {"sample_token": token, "vectors": [vector]}


@pytest.fixture
def evaluate(command, tmp_path):
    def run(results, *flags):
        (tmp_path / "gt.json").write_text(json.dumps({"GTs": [sample("a", 0), sample("b", 9)]}))
        (tmp_path / "results.json").write_text(json.dumps({"meta": {}, "results": results}))
        return command("evaluate", tmp_path / "results.json", tmp_path / "gt.json", *flags)

    return run


def test_samples_are_paired_by_token_and_the_mean_is_over_maptrs_classes(evaluate):
    results = [sample("b", 9, confidence_level=0.5), sample("a", 0, confidence_level=0.9)]
    assert evaluate(results)[1].endswith("mAP: 0.3333\n")
    assert json.loads(evaluate(results, "--json")[1])["divider_AP"] == 1


@pytest.mark.parametrize(
    "results, cause",
    [
        ([sample("a", 0, confidence_level=1)], "lacks 1 of the other file's samples, such as 'b'"),
        ([sample("a", 0)], "results[0]: 'confidence_level' is missing"),
        ([sample("a", 0, confidence_level=1)] * 2, "results[1]: the token 'a' occurs twice"),
        ([sample("a", "y", confidence_level=1)], "results[0]: the polyline"),
        ([sample("a", 0, confidence_level=1, type=-1)], "results[0]: a vector has type -1"),
        ([sample("a", 0, confidence_level=1, cls_name="kerb")], "type 0 is 'divider' here"),
        (None, "has no list 'results'"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_place(evaluate, results, cause):
    status, said = evaluate(results)
    assert status == 1 and cause in said and "\n" not in said
