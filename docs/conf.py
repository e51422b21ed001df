"""Sphinx's settings. The API reference is made from the docstrings, and from each setting's help."""

from jaxvec.settings.fields import get_field_specs
from jaxvec.settings.groups import Reading

project = "jaxvec"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
default_role = "code"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True


def list_settings(app, what, name, value, options, lines):
    if isinstance(value, type) and issubclass(value, Reading):
        lines.append("")
        for setting, about in get_field_specs(value).items():
            default = "" if about.default is None else f" Default: `{about.default!r}`."
            lines.append(f":param {setting}: {about.help}{default}")


def setup(app):
    app.connect("autodoc-process-docstring", list_settings)
