"""Errors whose message is the whole story, so a command prints it without a traceback."""


class UserError(Exception):
    """Something that the user can put right. The message names the value and the remedy."""


class InputError(UserError, ValueError):
    """A setting, an argument or a file's content is wrong."""


class PoseError(InputError):
    """A file holds poses, but not those of a vehicle's lidar."""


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
