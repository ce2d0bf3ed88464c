"""HTML pages that need no other file and no network."""

import base64
import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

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
    environment.globals["chart"] = charts.chart
    return environment


def render(page: str, **values: Any) -> str:
    """The page's own script is the only one that its policy lets run."""
    path = _TEMPLATES / f"{page}.js"
    script = path.read_text(encoding="utf-8") if path.exists() else ""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = _environment().get_template(f"{page}.html").render(script=script, script_digest=digest, **values)
    return text.encode(errors="backslashreplace").decode()


def write_report(folder: Path, report: Mapping[str, Any]) -> None:
    storage.write_json(folder / REPORT_FILE, {**report, "format_version": FORMAT_VERSION})
    storage.write_lines(folder / "report.html", [render("mixture" if "tasks" in report else "report", **report)])
