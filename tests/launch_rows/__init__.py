"""What each stand-in's original asks of a GPU, read from its source. Each file has some `ROWS`."""

from typing import Callable, NamedTuple, Tuple


class Row(NamedTuple):
    extension: str
    function: str
    original: Tuple[int, int]  # launches (kernels, memsets and copies), and waits
    arguments: Callable  # gives (args, options), on the CPU
    is_fused: bool = False  # it may take two launches more; any other, three times as many
    on_cpu: Tuple[int, ...] = ()  # the arguments that its wrapper leaves there
    in_torchvision: int = 0  # further launches inside its op, read from its source
    project_calls: str = ""  # a function by which extensions of the same name are told apart
