"""The settings of `make docs`. The site is the README, the pages of docs/, and a reference from the docstrings."""

import re

import layers.models
from layers._settings import Setting

project = html_title = "gpublas"
root_doc = "docs/site/contents"
include_patterns = ["README.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False
html_additional_pages = {"index": "start.html"}
templates_path = ["."]
myst_heading_anchors = 3
default_role = "literal"  # as in Markdown

_FOREIGN_BASES = "BaseEstimator, BaseException, str, int, tuple, dict, Enum"
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": _FOREIGN_BASES,
    "special-members": "__call__",
}
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"


def _asPlainText(app, what, name, thing, options, lines):
    """Docstrings are plain text, in which only backticks are markup, and an indented paragraph is shown as it is."""
    paragraphs = []
    for paragraph in "\n".join(lines).strip("\n").split("\n\n"):
        if re.search(r"(?m)^ ", paragraph):
            paragraphs.append(".. code-block:: text\n\n" + re.sub(r"(?m)^", "   ", paragraph))
        else:
            pieces = [re.sub(r"([*|_\\])", r"\\\1", piece) for piece in paragraph.split("`")]
            pieces[1::2] = [f"\\ ``{code}``\\ " for code in paragraph.split("`")[1::2]]
            paragraphs.append("".join(pieces))
    lines[:] = [*"\n\n".join(paragraphs).split("\n"), ""]


def _isSaidElsewhere(app, what, name, thing, skip, options):
    """Every layer has Module's methods, and so on; and a class's own docstring covers its settings and its fields."""
    bases = layers.Module, layers.Cost, layers.Optimizer, layers.Variable
    owner = app.env.current_document.autodoc_class if what == "class" else ""
    kind = getattr(layers, owner, None) or getattr(layers.models, owner, None)
    isInherited = kind and any(kind is not base and issubclass(kind, base) and hasattr(base, name) for base in bases)
    isField = isinstance(thing, Setting) or (kind and name in ("calctype", "module", "recompute"))
    isField = isField or str(getattr(thing, "__doc__", "")).startswith("Alias for field")  # of a NamedTuple
    return True if isInherited or isField or (name == "__call__" and not thing.__doc__) else None


def setup(app):
    app.connect("autodoc-skip-member", _isSaidElsewhere)
    app.connect("autodoc-process-docstring", _asPlainText)
