"""Renders the Jinja templates, with HTML escaping of every value."""

from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec

from skillway import json_codec
from skillway.errors import truncate_text
from skillway_common.decisions import format_age


def _build_url(path: str, **query: object) -> str:
    query_string = urlencode(
        {name: value for name, value in query.items() if value}, errors="replace"
    )
    return f"{path}?{query_string}" if query_string else path


def _format_json(value: object, indent: int = 0) -> str:
    return msgspec.json.format(json_codec.encode(value), indent=indent).decode()


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("console_svc"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals["build_url"] = _build_url
_environment.filters |= {
    "format_json": _format_json,
    "format_age": format_age,
    "truncate_text": truncate_text,
    "format_count": "{:,}".format,
}


def render_template(template_name: str, **values: Any) -> str:
    html = _environment.get_template(f"{template_name}.html").render(values)
    return html.encode(errors="replace").decode()
