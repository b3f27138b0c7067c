"""For files that try to run code when they are opened."""

import pytest

either_format = pytest.mark.parametrize("is_zip", [True, False])


class Call:
    """Unpickling it makes the call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call
