"""Reads the JUnit reports of all stacks, and fails if a test that needs no GPU ran on none."""

from __future__ import annotations

import sys
from typing import Sequence
from xml.etree import ElementTree


def never_run(reports: Sequence[str]) -> dict[str, str]:
    """Maps each test that ran on no stack to its skip reason."""
    ran, skipped = set(), {}
    for report in reports:
        for case in ElementTree.parse(report).iter("testcase"):
            name, skip = f"{case.get('classname')}::{case.get('name')}", case.find("skipped")
            if skip is None or "needs a GPU" in skip.get("message", ""):
                ran.add(name)
            else:
                skipped[name] = skip.get("message", "")
    return {name: reason for name, reason in skipped.items() if name not in ran}


if __name__ == "__main__":
    missed = never_run(sys.argv[1:])
    for test, why in missed.items():
        print(f"{test} was skipped on every stack: {why}")
    print(f"{len(missed)} tests that need no GPU were skipped on every stack")
    sys.exit(bool(missed))
