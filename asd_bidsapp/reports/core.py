"""Template rendering, and the colours that all reports share."""

import base64
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from asd_bidsapp import __version__


def render_template(template_name: str, **context: object) -> str:
    """Render a packaged template with `context` and the package `version`.

    Only `.html` templates are autoescaped. An undefined variable raises `jinja2.UndefinedError`.
    """
    template = _get_jinja_environment().get_template(template_name)
    return template.render(version=__version__, **context)


def to_data_uri(content: bytes, media_type: str) -> str:
    """Encode `content` as a base64 data URI."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _get_jinja_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("asd_bidsapp.reports"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["to_data_uri"] = to_data_uri
    return environment


# The Okabe-Ito palette, which is distinguishable with every common form of colour blindness.
BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
ORANGE = "#e69f00"
PURPLE = "#cc79a7"
SKY_BLUE = "#56b4e9"
GREY = "#6b7280"
COLOUR_CYCLE = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, VERMILION, "#000000")
