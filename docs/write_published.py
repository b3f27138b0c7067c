"""Writes the table of published.md from published.json, and measures a model's rows afresh.

Each model is a file in published/. With no model, it only writes the table.
"""

from __future__ import annotations

import argparse
import json
import re
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmvoxel.other_packages import installed_version

MODELS = Path(__file__).resolve().with_name("published")
RECORDS, PAGE = MODELS.with_suffix(".json"), MODELS.with_suffix(".md")
_COLUMNS = "Model", "Written for", "Measure", "Expected", "On mmvoxel", "Control", "Run on"


class Row(NamedTuple):
    what: str
    expected: str
    ours: str
    control: str  # the same measure with a planted fault, which must fail the check


@dataclass
class Run:
    checkout: Path
    inputs: list[Path]
    work: Path  # an empty folder
    on_cpu: bool

    def python(self, script: str | Path, *args: object) -> str:
        """What `mmvoxel run` prints for it, in the checkout."""
        words = [sys.executable, "-m", "mmvoxel", "run", *(["--cpu"] if self.on_cpu else [])]
        words += map(str, (script, *args))
        return subprocess.check_output(
            words, cwd=self.checkout, stdin=subprocess.DEVNULL, text=True
        )


def measure(model: dict[str, Any], checkout: Path, inputs: list[Path], on_cpu: bool) -> Any:
    """A model's record. Its `measure` raises if the check fails, or if the control passes."""
    with tempfile.TemporaryDirectory() as work:
        run = Run(checkout.resolve(), [each.resolve() for each in inputs], Path(work), on_cpu)
        rows = [each._asdict() for each in model["measure"](run)]
    about = {name.lower(): model[name] for name in ("TITLE", "REPOSITORY", "COMMIT", "TARGET")}
    torch = str(installed_version("torch")).partition("+")[0]
    return {**about, "run_on": f"{'CPU' if on_cpu else 'GPU'}, torch {torch}", "rows": rows}


def page(records: dict[str, Any]) -> str:
    """The page as it is, with its table made afresh."""
    lines = [_COLUMNS, ["---"] * len(_COLUMNS)]
    for record in records.values():
        link = "[{title}](https://github.com/{repository}) `{commit}`".format(**record)
        for row in record["rows"]:
            lines.append([link, record["target"], *Row(**row), record["run_on"]])
    text = PAGE.read_text()
    (old,) = re.findall(r"^\| Model \|.*\n(?:\|.*\n)*", text, re.MULTILINE)
    return text.replace(old, "".join(f"| {' | '.join(each)} |\n" for each in lines))


def main() -> None:
    records = json.loads(RECORDS.read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=sorted(x.stem for x in MODELS.glob("*.py")))
    parser.add_argument("checkout", nargs="?", type=Path, help="of the model's repository")
    parser.add_argument("inputs", nargs="*", type=Path, help="the files that the model is run on")
    parser.add_argument("--cpu", action="store_true", help="as for `mmvoxel run`")
    args = parser.parse_args()
    if args.model:
        model = runpy.run_path(str(MODELS / f"{args.model}.py"))
        if not args.checkout or (model["INPUTS"] and not args.inputs):
            then = model["INPUTS"] and f", and then {model['INPUTS']}"
            parser.error(f"give a checkout of {model['REPOSITORY']}{then}")
        records[args.model] = measure(model, args.checkout, args.inputs, args.cpu)
        RECORDS.write_text(json.dumps(records, indent=2) + "\n")
    PAGE.write_text(page(records))


if __name__ == "__main__":
    main()
