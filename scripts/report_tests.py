"""Reads the JUnit reports of all stacks, and says where the time went and what ran on none.

It fails for a test that ran nowhere, unless that test needs a GPU or the real data.
"""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

MANUAL = Path(__file__).resolve().parents[1] / "docs/development.md"


def _in_one_order(name: str) -> str:
    """Versions of pytest list the parameters of two fixtures in different orders."""
    return re.sub(r"(?<=\[).*(?=\]$)", lambda found: "-".join(sorted(found[0].split("-"))), name)


def report(files: list[Path]) -> bool:
    reasons: dict[str, set[str]] = defaultdict(set)  # "" where a test ran
    for file in files:
        seconds: dict[str, float] = defaultdict(float)
        for case in ElementTree.parse(file).iter("testcase"):
            module, skip = case.attrib["classname"], case.find("skipped")
            seconds[module] += float(case.attrib["time"])
            why = "" if skip is None else skip.attrib["message"]
            reasons[f"{module}::{_in_one_order(case.attrib['name'])}"].add(why)
        slowest = ", ".join(f"{name} {time:.0f}" for name, time in Counter(seconds).most_common(5))
        print(f"{file.stem}: {sum(seconds.values()):.0f} s of tests, most in {slowest}")
    missed = {x: "; ".join(why) for x, why in reasons.items() if not why & {"", "needs a GPU"}}
    without_data = Counter(x.partition("::")[0] for x in missed if "needs data" in missed[x])
    for module, count in without_data.items():
        print(f"{module}: {count} skipped for lack of the real data")
    if without_data:
        print(*re.findall(r"The real lidar is.*?\|\n\n", MANUAL.read_text(), re.DOTALL))
    unexcused = [test for test in missed if "needs data" not in missed[test]]
    for test in unexcused:
        print(f"{test} was skipped on every stack: {missed[test]}")
    return not unexcused


if __name__ == "__main__":
    sys.exit(not report([Path(each) for each in sys.argv[1:]]))
