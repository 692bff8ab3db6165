"""Sphinx configuration. The pages are plain Markdown, so they also render in the repository."""

import re
from pathlib import Path

from asd_bidsapp import __version__

REPOSITORY_ROOT = Path(__file__).parents[1]
ROOT_FILES_BY_PAGE = {
    "index": "README.md",
    "changelog": "CHANGELOG.md",
    "develop": "CONTRIBUTING.md",
}

project = "asd-bidsapp"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinxarg.ext"]
myst_heading_anchors = 3
smartquotes = False  # True would convert the `--` of an option to an en dash
highlight_language = "text"
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme = "furo"
html_show_copyright = False


def prepend_root_file(app, page_name, source):
    """Prepend the page's file from the repository root, and rewrite links to such files."""
    text = source[0]
    if page_name in ROOT_FILES_BY_PAGE:
        text = (
            (REPOSITORY_ROOT / ROOT_FILES_BY_PAGE[page_name]).read_text().replace("](docs/", "](")
            + "\n"
            + text
        )
    for page, file_name in ROOT_FILES_BY_PAGE.items():
        text = re.sub(rf"\]\((\.\./)*{re.escape(file_name)}", f"](/{page}.md", text)
    source[0] = text


def setup(app):
    app.connect("source-read", prepend_root_file)
