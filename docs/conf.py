"""Sphinx's settings. `make docs` builds the manual into build/docs."""

from typing import Any

import mmvoxel

project, release = "mmvoxel", mmvoxel.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", f"mmvoxel {release}"
html_show_copyright = False

myst_heading_anchors = 4  # as on GitHub, so that a link works in both places
smartquotes = False  # which would turn --flag into a dash
default_role = "code"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_use_rtype = False
napoleon_custom_sections = ["Shape", "Returns"]  # whose text is no type, even before a colon
python_maximum_signature_line_length = 88


def _is_tuple_field(app: Any, what: str, name: str, member: Any, *rest: Any) -> Any:
    """A named tuple's own docstring describes those."""
    return str(member.__doc__).startswith("Alias for field") or None


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _is_tuple_field)
