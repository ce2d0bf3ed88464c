"""HTML pages that need no other file and no network."""

import base64
import functools
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from bertune import storage
from bertune.reports import charts

FORMAT_VERSION = 1
REPORT_FILE = "report.json"

_TEMPLATES = Path(__file__).with_name("templates")


def number(value: float | None) -> str:
    if value is None:
        return "–"
    if isinstance(value, int):
        return f"{value:,}"
    return (
        f"{value:.3g}" if abs(value) >= 1e7 or 0 < abs(value) < 1e-3 else f"{value:,.{1 if abs(value) >= 10 else 3}f}"
    )


def _breakable(name: object) -> Markup:
    """A name that a narrow column may break after a slash or an underscore."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])", str(name)))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "metric": lambda name: name.replace("eval_", "").replace("_", " ")}
    environment.filters["breakable"] = _breakable
    environment.globals["chart"] = charts.chart
    return environment


def render(page: str, **values: Any) -> str:
    """The page's own script is the only one that its policy lets run."""
    path = _TEMPLATES / f"{page}.js"
    script = "".join(x.read_text(encoding="utf-8") for x in (_TEMPLATES / "elements.js", path) if path.exists())
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = _environment().get_template(f"{page}.html").render(script=script, script_digest=digest, **values)
    return text.encode(errors="backslashreplace").decode()


def write_report(folder: Path, report: Mapping[str, Any], **for_the_page: Any) -> None:
    storage.write_json(folder / REPORT_FILE, {**report, "format_version": FORMAT_VERSION})
    page = render("mixture" if "tasks" in report else "report", **report, **for_the_page)
    storage.write_lines(folder / "report.html", [page])
