"""Writes commands.md from the commands' parsers. It is committed so that GitHub shows it too."""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from typing import Iterator

from mmvoxel.cli.main import build_parser

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """\
# Commands

<!-- Do not edit this page. Run: PYTHONPATH=plugin python docs/write_commands.py -->

This page lists the arguments of every command. To see the same in a terminal, add `--help` to a
command. `python -m mmvoxel` is the same as `mmvoxel`, and `mmvoxel --version` prints the version.
"""


def _commands(name: str, parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    """By full name, as in "mmvoxel create-data av2"."""
    found = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, child in action.choices.items():
                found[f"{name} {word}"] = child
                found.update(_commands(f"{name} {word}", child))
    return found


def _values(action: argparse.Action) -> str:
    """argparse's own text for these differs between versions of Python."""
    if isinstance(action.metavar, tuple):
        return " ".join(action.metavar)
    name = action.metavar or action.dest.upper()
    if isinstance(action.nargs, int):
        return " ".join([name] * action.nargs)
    forms = {None: name, "?": f"[{name}]", "+": f"{name} ...", "A...": f"{name} ..."}
    return forms.get(action.nargs, f"[{name} ...]")


def _spelling(action: argparse.Action) -> str:
    return " ".join([*action.option_strings[:1], _values(action)]).strip()


def _code(words: list[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _sentence(text: str) -> str:
    text = re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text)
    text = re.sub(r"([*|<])", r"\\\1", text)
    if re.match(r"(?![xyz]\b)[a-z]+\b", text):  # not an axis, or a name such as nuScenes
        text = text[0].upper() + text[1:]
    return text.rstrip(".") + "."


def _row(action: argparse.Action) -> str:
    sentences = []
    if action.help:
        sentences.append(_sentence(action.help % vars(action)))
    if action.choices:
        sentences.append(f"Choices: {_code([str(each) for each in action.choices])}.")
    has_default = action.nargs != 0 and action.default not in (None, [])
    if has_default and "default" not in (action.help or ""):
        sentences.append(f"Default: `{action.default}`.")
    if action.option_strings[1:]:
        sentences.append(f"Also spelled {_code(list(action.option_strings[1:]))}.")
    return f"| `{_spelling(action)}` | {' '.join(sentences)} |"


def _table(actions: list[argparse.Action]) -> str:
    return "\n".join(["| Argument | Description |", "|---|---|", *map(_row, actions)])


def _section(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    shown = [x for x in parser._actions if x.dest != "help" and x.help != argparse.SUPPRESS]
    positionals = [each for each in shown if not each.option_strings]
    flags = [each for each in shown if each.option_strings]
    usage = [name, *(_spelling(each) for each in flags if each.required)]
    if any(not each.required for each in flags):
        usage.append("[OPTIONS]")
    usage += map(_spelling, positionals)

    yield f"{'#' * len(name.split())} {name}"
    yield _sentence(parser.description or name)
    yield f"```\n{' '.join(usage)}\n```"
    if not shown or _commands(name, parser):
        return
    _, general, *named_groups = parser._action_groups  # argparse's own two come first
    yield _table(positionals + [each for each in general._group_actions if each in shown])
    for group in named_groups:
        yield _sentence(group.title).rstrip(".") + ":"
        yield _table([each for each in group._group_actions if each in shown])


def page_text() -> str:
    paragraphs = []
    for name, parser in _commands("mmvoxel", build_parser()).items():
        paragraphs += _section(name, parser)
    return "\n".join([INTRODUCTION, "\n\n".join(paragraphs), ""])


if __name__ == "__main__":
    PAGE.write_text(page_text())
