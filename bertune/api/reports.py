"""What an estimator's `report` gives."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertune import storage
from bertune.processors.lineage import text_key
from bertune.runs.parents.inheritance import seen_texts
from bertune.runs.run_folder import RUN_FILE
from bertune.runs.saved_run import SavedRun

OF_TRAINING_ROWS = "These are the training rows, so the scores flatter the model. Pass other rows as X and y."

_PAGE = "report.html"


@dataclass(frozen=True)
class Report:
    """`results` are the metrics, and `path` is the page. A notebook shows the page."""

    path: Path
    results: Mapping[str, float]
    of_training_rows: bool = False

    def _repr_html_(self) -> str:
        # Without a base, a link to a section would load the notebook's own page into the frame.
        page = html.escape(
            self.path.read_text(encoding="utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1)
        )
        return f'<iframe title="Report" sandbox="allow-scripts" width="100%" height="700" srcdoc="{page}"></iframe>'


def are_training_rows(texts: Sequence[Mapping[str, Any]], run: SavedRun) -> bool:
    """Whether most of them have trained the model. A tagger's text may be a list of words."""
    of_rows = ([row[name] for name in ("text", "text_pair") if name in row] for row in texts)
    keys = [text_key(x if isinstance(x, str) else " ".join(x) for x in own) for own in of_rows]
    return seen_texts(run).has_trained_on_most(keys)


def has_report(folder: Path) -> bool:
    return (folder / _PAGE).is_file()


def read_report(folder: Path, of_training_rows: bool = False) -> Report:
    return Report(folder / _PAGE, storage.read_json_object(folder / "eval_results.json"), of_training_rows)


def latest_results_folder(folder: Path) -> Path:
    """A run keeps the results of any dev set but its first in a folder of their own."""
    run = storage.read_json_object(folder / RUN_FILE)
    digest = run["inputs"]["dev"]["sha256"]
    return folder if run["first_dev_sha256"] in (None, digest) else folder / f"eval_{digest[:8]}"


def mark_as_of_training_rows(folder: Path) -> None:
    """The page may be passed on without the warning that came with it."""
    page = (folder / _PAGE).read_text(encoding="utf-8")
    marked = page.replace("<main>", f'<main>\n<p class="warning">{OF_TRAINING_ROWS}</p>', 1)
    storage.write_lines(folder / _PAGE, [marked])
