"""What the scikit-learn estimators share: rows go into a run folder, and the usual runner trains on it."""

import html
import inspect
import json
import re
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from typing_extensions import Self

from bertune import storage
from bertune.api import rows
from bertune.api.fitting import run_with
from bertune.errors import InputError
from bertune.processors import registry
from bertune.runs.run_settings import RunSettings
from bertune.runs.saved_run import SavedRun
from bertune.serving.predictor import Predictor

FORMAT_VERSION = 1
_FILE_NAME = "estimator.json"
_COLUMN_PARAMETERS = ("text_column", "text_pair_column", "label_column")
# The estimator writes the files, and has no use for these.
_OF_FILES = {"more_train_files", "labels_file", "predictions_file", "label_separator", "skip_labels", "dev_fold"}
_OF_FILES |= {"records_dir", "write_padded_records", "job_role"}


@dataclass(frozen=True)
class Report:
    """`results` are the metrics, and `path` is the page. A notebook shows the page."""

    path: Path
    results: Mapping[str, float]

    def _repr_html_(self) -> str:
        page = html.escape(self.path.read_text(encoding="utf-8"))
        return f'<iframe title="Report" sandbox="allow-scripts" width="100%" height="700" srcdoc="{page}"></iframe>'


class TextEstimator(BaseEstimator):
    """Its parameters are the flags of `bertune run` by name, and None leaves one to the recipe."""

    task_names: ClassVar[Sequence[str]]
    reads_words: ClassVar[bool] = False
    _predictor: Predictor | None

    def __init_subclass__(cls) -> None:
        """scikit-learn and a notebook's help both find the parameters in the signature of `__init__`."""
        super().__init_subclass__()
        if "task_names" not in vars(cls):
            return
        groups = [RunSettings.groups()[name] for name in ("model", "batches", "training", "evaluation", "devices")]
        groups += [registry.create_processor(name).Options for name in cls.task_names]
        names = [name for group in groups for name in group.declared if name not in _OF_FILES]
        defaults = {
            **dict.fromkeys([*names, *_COLUMN_PARAMETERS, "output_dir", "cache_dir"]),
            "recipe": "auto",
            "verbose": True,
        }
        first, *others = (inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY, default=y) for x, y in defaults.items())
        positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter("self", positional), first.replace(kind=positional), *others])

        def __init__(*arguments: Any, **parameters: Any) -> None:
            values = signature.bind(*arguments, **parameters).arguments
            vars(values.pop("self")).update(defaults | values)

        __init__.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__ = __init__  # type: ignore[method-assign]

    def _learn_targets(self, labels: list[Any], y: Any, names: Sequence[str] | None) -> dict[str, Any]:
        """What is needed to write labels as text and to give answers in the caller's types, as JSON."""
        raise NotImplementedError

    def _written(self, label: Any, index: int) -> Any:
        """A row's label as the task's file has it."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, eval_set: tuple[Any, Any] | None = None) -> Self:
        """Trains a new model.

        Args:
            X: Texts or pairs of texts, in a list, an array, a pandas frame or a Hugging Face data set.
            y: Their labels, or the name of the column of `X` that has them.
            eval_set: Other rows and their labels, to score while training. Or hold some out with `dev_fraction`.
        """
        parameters = self.get_params()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        columns = rows.find_columns(X, y, rows.Columns(*(parameters.pop(name) for name in _COLUMN_PARAMETERS)))
        texts = rows.texts_of(X, columns, self.reads_words)
        labels = rows.labels_of(X, y, columns, len(texts))
        if not texts:
            raise InputError("X has no rows. Give it some texts.")
        names = rows.class_names(X, columns.label) if y is None or isinstance(y, str) else None
        self._facts = {"columns": columns, "is_pair": "text_pair" in texts[0], **self._learn_targets(labels, y, names)}
        folder = storage.mapped_path(parameters["output_dir"]) if parameters["output_dir"] else self._scratch()
        files = {"train_file": self._write(folder, texts, labels)}
        if eval_set is not None:
            files["dev_file"] = self._write_labelled(folder, *eval_set)
        if listed := self._facts.get("listed"):
            files["labels_file"] = folder / "rows" / f"labels-{storage.value_digest(listed)[:8]}.json"
            storage.write_json(files["labels_file"], listed)
        parameters |= {"do_train": True, "do_eval": eval_set is not None or parameters["dev_fraction"] is not None}
        parameters["keep_checkpoint_max"] = 1 if (given := parameters["keep_checkpoint_max"]) is None else given
        self._run(folder, files, parameters)
        self._facts["train_rows"] = files["train_file"].name
        self._describe(folder)
        return self._opened(folder)

    def _describe(self, folder: Path) -> None:
        values = {
            name: x
            for name, x in self.get_params().items()
            if name not in ("output_dir", "cache_dir") and x is not None
        }
        content = {"format_version": FORMAT_VERSION, "facts": self._facts}
        storage.write_json(
            folder / _FILE_NAME, {**content, "parameters": json.loads(json.dumps(values, default=_as_json))}
        )
        storage.sync(folder)

    def _opened(self, folder: Path) -> Self:
        self.output_dir_, self._predictor = storage.shown(folder), None
        return self

    def _scratch(self) -> Path:
        """A folder that lasts as long as this model does."""
        if previous := vars(self).get("_cleaner"):
            previous()
        folder = Path(tempfile.mkdtemp(prefix="bertune-"))
        self._cleaner = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _write(self, folder: Path, texts: Sequence[Mapping[str, Any]], labels: Sequence[Any]) -> Path:
        """The file is named for its content, so that it never replaces the rows of a run that is there."""
        pairs = enumerate(zip(texts, labels, strict=True))
        lines = [
            json.dumps({"id": index, **own, "label": self._written(label, index)}) for index, (own, label) in pairs
        ]
        storage.write_lines(path := folder / "rows" / f"{storage.value_digest(lines)[:8]}.jsonl", lines)
        return path

    def _write_labelled(self, folder: Path, X: Any, y: Any) -> Path:
        texts = self._texts(X)
        return self._write(folder, texts, rows.labels_of(X, y, rows.Columns(*self._facts["columns"]), len(texts)))

    def _texts(self, X: Any) -> list[dict[str, Any]]:
        text, pair, label = self._facts["columns"]
        texts = rows.texts_of(X, rows.find_columns(X, None, rows.Columns(text, pair, label)), self.reads_words)
        if texts and ("text_pair" in texts[0]) != self._facts["is_pair"]:
            raise InputError(
                f"The model was trained on {'pairs' if self._facts['is_pair'] else 'single texts'}. Give it those."
            )
        return texts

    def _run(self, folder: Path, files: Mapping[str, Path], parameters: Mapping[str, Any]) -> None:
        def reword(message: str) -> str:
            for flag, path in files.items():
                name = "the dev rows" if flag == "dev_file" else "the rows"
                shown = re.escape(storage.shown(path))
                message = re.sub(rf"{shown}:(\d+)", lambda x, name=name: f"Index {int(x[1]) - 1} of {name}", message)  # type: ignore[misc]
                message = re.sub(shown, name.capitalize(), message)
            return message

        values = {**parameters, **files, "output_dir": storage.shown(folder), "task_name": self._facts["task_name"]}
        verbose = values.pop("verbose")
        values["text_pair_column"] = "text_pair" if self._facts["is_pair"] else None
        run_with(values | {"text_column": "text", "label_column": "label", "id_column": "id"}, verbose, reword)

    def _answers(self, X: Any, **options: Any) -> list[Any]:
        check_is_fitted(self, "output_dir_")
        texts = self._texts(X)
        self._predictor = self._predictor or Predictor.load(self.output_dir_, backbone=self.get_params()["backbone"])
        chunks = (texts[start : start + 1024] for start in range(0, len(texts), 1024))
        return [x for chunk in chunks for x in self._predictor.answer(self._predictor.prepare(chunk), **options)]

    def report(self, X: Any = None, y: Any = None) -> Report:
        """Scores the model, and writes its page. With no rows given, those are the dev rows of `fit`."""
        check_is_fitted(self, "output_dir_")
        folder = storage.local_path(self.output_dir_)
        if X is not None:
            file = self._write_labelled(folder, X, y)
        elif (folder / "report.html").exists():
            return Report(folder / "report.html", storage.read_json_object(folder / "eval_results.json"))
        else:
            warnings.warn(
                "No rows were held out, so these are the training rows. Pass others as X and y.", stacklevel=2
            )
            file = folder / "rows" / self._facts["train_rows"]
        parameters = {name: self.get_params()[name] for name in ("verbose", "backbone", "cache_dir")}
        has_labels = self._facts["task_name"] in ("classify", "multilabel")
        self._run(
            folder, {"dev_file": file}, {**parameters, "do_eval": True, "allow_unseen_labels": has_labels or None}
        )
        inputs = storage.read_json_object(folder / "run.json")
        if (digest := inputs["inputs"]["dev"]["sha256"]) != inputs["first_dev_sha256"]:
            folder /= f"eval_{digest[:8]}"
        return Report(folder / "report.html", storage.read_json_object(folder / "eval_results.json"))

    def save(self, path: storage.PathLike) -> None:
        """Copies the model to a new folder, which is an ordinary run: every command takes it. It holds the rows too."""
        check_is_fitted(self, "output_dir_")
        source, target = storage.local_path(self.output_dir_), storage.fetch(storage.mapped_path(path))
        if target.resolve() == source.resolve():
            return
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise InputError(f"{storage.shown(target)}: is not empty, and is left as it is. Give a new folder.")
        with storage.atomic_folder(target) as draft:
            shutil.copytree(source, draft, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
            # So that the commands find the rows here, and not in a temporary folder that is gone.
            old, new = (json.dumps(f"{storage.shown(x.resolve())}/")[1:-1] for x in (source, target))
            (draft / "run.json").write_text(
                json.dumps(storage.read_json_object(draft / "run.json"), indent=2).replace(old, new) + "\n"
            )

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Opens what `save` wrote, or a run of the command, whose labels are texts."""
        folder = storage.local_path(path)
        if (saved := SavedRun.read(folder)) is None:
            raise InputError(f"{storage.shown(folder)}: holds no trained run. Give a folder that save or a run wrote.")
        stored = storage.read_stored(folder / _FILE_NAME, FORMAT_VERSION) or {}
        task_name = {"classification": "classify", "regression": "regress"}.get(saved.task["head"], saved.task["head"])
        if task_name not in cls.task_names:
            raise InputError(
                f"{storage.shown(folder)}: has a {saved.task['head']} head. Open it with bertune.Predictor."
            )
        model = cls(**stored.get("parameters", {}))
        labels = saved.task.get("labels") or saved.task.get("tags")
        of_a_command = {
            "columns": [None] * 3,
            "task_name": saved.settings["task_name"],
            "classes": labels,
            "listed": labels,
        }
        of_a_command["is_pair"] = not stored and "text_pair" in Predictor.load(folder).fields[None]
        model._facts = stored.get("facts") or {**of_a_command, "form": "lists" if task_name == "multilabel" else "one"}
        return model._opened(folder)

    def __getstate__(self) -> dict[str, Any]:
        """A copy cannot count on a temporary folder, so it carries the files."""
        state = {**vars(self), "_predictor": None}
        if state.pop("_cleaner", None) and "output_dir_" in state:
            folder = Path(self.output_dir_)
            state["_files"] = {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("[!.]*") if x.is_file()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        files = state.pop("_files", None)
        self.__dict__.update(state)
        if files:
            folder = self._scratch()
            for name, content in files.items():
                storage.make_folder((folder / name).parent)
                (folder / name).write_bytes(content)
            self._opened(folder)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


def _as_json(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)
