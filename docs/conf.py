"""Sphinx's settings for the site. From the repository's root, this builds it:

    sphinx-build --fail-on-warning --conf-dir docs . build/site

The root is the source folder, so a relative link means the same in the repository and on the site.
"""

import re
import shutil

import gdbscan

project = "gdbscan"
copyright = "The gdbscan contributors"
release = gdbscan.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "plugins/*/README.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 3
smartquotes_action = "D"  # Only dashes: quoted values must stay as they are typed.
strip_signature_backslash = True  # Else `labels_` loses its underscore.

default_role = "literal"  # Docstrings put code in single backticks.
autodoc_default_options = {
    "members": True,
    "exclude-members": "set_fit_request, set_predict_request",
}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # Docstrings give the types in words.
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = napoleon_use_rtype = False  # Else a word like "graph" links to a function.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"gdbscan {release}"
html_copy_source = False


def toctree(caption, entries):
    return f"\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {caption}\n\n{entries}\n```\n"


def add_navigation(app, docname, source):
    """Make the sidebar from the README, whose "###" sections each list some pages in a table."""
    if docname != root_doc:
        return
    for section in source[0].split("\n### ")[1:]:
        caption = section.partition("\n")[0]
        pages = re.findall(r"^\| \[(.+?)\]\((.+?)\.(?:md|rst)\)", section, re.MULTILINE)
        entries = "\n".join(f"{title} <{path}>" for title, path in pages)
        source[0] += toctree(caption, entries)
    source[0] += toctree("Plugins in the repository", "plugins/*/README")


def add_front_page(app, error):
    """Web servers look for index.html."""
    if error is None and app.builder.name == "html":
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_front_page)
