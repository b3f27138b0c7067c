"""Errors whose message is the whole story, so a command prints it without a traceback."""

import contextlib
from typing import Iterator


class UserError(Exception):
    """Something that the user can put right. The message names the value and the remedy."""


class InputError(UserError, ValueError):
    """A setting, an argument or a file's content is wrong."""


class MissingFileError(UserError, FileNotFoundError):
    """A file or a folder is not there."""


class OutputError(UserError, OSError):
    """A file cannot be written, or would replace one of the user's."""


class MissingPackageError(UserError, ImportError):
    """A package is not installed, or not built."""


class MissingOpError(UserError, NotImplementedError):
    """A project called a compiled op that is not there, and that mmvoxel lacks too."""


class TracingError(UserError, RuntimeError):
    """A tracer would record a graph that gives wrong results."""


class ExportError(UserError, RuntimeError):
    """An exported model does not give the eager model's results."""


@contextlib.contextmanager
def blaming(place: object, remedy: str = "") -> Iterator[None]:
    """Starts the message of an InputError from the block with where the fault lies."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}{remedy}") from None
