"""Stand-ins for other projects' compiled ops and packages, and repairs of their libraries."""

import os
import pkgutil

# From the files' names, since the records import torch, which --help must not wait for.
TARGETS = [each.name for each in pkgutil.iter_modules([os.path.join(__path__[0], "projects")])]
