"""The site is built from the repository's root, so that it takes in the vignettes."""

project = "svcr-stats"
copyright = "2026, the svcr-stats developers"
root_doc = "docs/index"
include_patterns = ["CHANGELOG.md", "docs/*.md", "vignettes/*.md", "benchmarks/results/*.md"]
exclude_patterns = [".*", "build"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_static_path = ["static"]
html_css_files = ["tables.css"]
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_ivar = True
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_output_stderr = "error"
nb_merge_streams = True
