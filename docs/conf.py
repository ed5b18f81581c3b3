"""Sphinx settings for `make docs`, which builds the manual and the API reference."""

import fastload

project = "fastload"
release = fastload.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The source folder is the repository, so that links between pages work as they do in a checkout.
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "docs/*.rst", "examples/*.md"]
# The search follows links, and Wine keeps one to the root directory in build/.
exclude_patterns = [".*", "bench", "build"]
myst_heading_anchors = 4

# Docstrings put code, not only names, in single backticks.
default_role = "code"
autodoc_default_options = {"members": True, "inherited-members": "BaseException, tuple"}
autodoc_mock_imports = ["accelerate", "dask", "torch", "transformers"]
# The docstrings give each type in words, while the annotations name private aliases.
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False

html_theme = "furo"
html_show_copyright = False
smartquotes = False
