"""What the scikit-learn estimators share: rows go into a run folder, and the usual runner trains on it."""

import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from typing_extensions import Self

from bertune import storage
from bertune.api import cells, parameters, reports, rows, run_files
from bertune.api.columns import find_columns
from bertune.api.output_folders import Fit, claimed_folder
from bertune.api.parents import Parent
from bertune.api.reports import Report
from bertune.api.row_files import RowFile, run_on
from bertune.api.targets import Targets
from bertune.api.tool_rows import as_columns, read_tool_rows
from bertune.data.features import TRUNCATED
from bertune.data.readers.rows import LabelKind
from bertune.errors import InputError, excerpt, listing
from bertune.processors import create_processor
from bertune.serving.predictor import Predictor, Prepared
from bertune.storage.scratch import TemporaryFolder

# The first pickles have no version.
PICKLE_FORMAT_VERSION = 2

_CHUNK_ROWS = 1024

# Each row's `text`, its `text_pair` if it has one, and any other cells by their columns' names.
Texts = list[dict[str, Any]]


class TextEstimator(BaseEstimator):
    """Its parameters are the flags of `bertune run` by name, and None leaves one to the recipe."""

    task_names: ClassVar[Sequence[str]]
    targets: ClassVar[type[Targets]]
    reads_words: ClassVar[bool] = False
    _defaults: ClassVar[Mapping[str, Any]]
    _facts: dict[str, Any]
    _predictor: Predictor | None
    # The folders that last as long as this model does.
    _temporary: list[TemporaryFolder]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "task_names" in vars(cls):
            cls._defaults = parameters.defaults_for(cls.task_names)
            cls.__init__ = parameters.initializer(cls._defaults)  # type: ignore[method-assign]

    def fit(self, X: Any, y: Any = None, eval_set: tuple[Any, Any] | None = None, sample_weight: Any = None) -> Self:
        """Trains a new model. If that is refused or fails, the estimator keeps the model that it had.

        Args:
            X: Texts or pairs of texts, in a list, an array, a pandas frame or a Hugging Face data set. Or rows that
                are mappings, such as a labelling tool's.
            y: Their labels, or the name of the column of `X` that has them. A classifier also learns from the rows
                whose label is None or NaN, by its own guesses.
            eval_set: Other rows and their labels, to score while training. Or hold some out with `dev_fraction`.
            sample_weight: How much each row counts in training, as a number from 0 up.
        """
        given = self.get_params()
        # Refused now, and not only when the model is to be saved.
        self._keeps_rows()
        parent = Parent.find(given["init_checkpoint"])
        facts, files = self._read_training_rows(X, y, sample_weight, parent)
        if eval_set is not None:
            files["dev_file"] = RowFile.of_rows(*self._labelled(*eval_set, facts))
        dev_rows = files["dev_file"].name if "dev_file" in files else None
        fit = Fit(facts, parameters.as_stored(given), dev_rows, parent.digest)

        kept, remarks = self._folders_of_parent(), cells.remarks(as_columns(X), facts, given)
        if given["output_dir"]:
            with claimed_folder(storage.mapped_path(given["output_dir"]), fit) as folder:
                self._train(folder, fit, files, remarks)
            return self._opened(folder, facts, kept)
        temporary = TemporaryFolder()
        try:
            self._train(temporary.path, fit, files, remarks)
        except BaseException:
            # A notebook keeps the traceback, and with it the folder's owner.
            temporary.delete()
            raise
        return self._opened(temporary.path, facts, [*kept, temporary])

    def _read_training_rows(
        self, X: Any, y: Any, weights: Any, parent: Parent
    ) -> tuple[dict[str, Any], dict[str, RowFile]]:
        """The facts of the new model, and its files by their flags."""
        given = self.get_params()
        chosen = rows.Columns(*(given[name] for name in parameters.OF_COLUMNS))
        columns, texts, labels = self._read_rows(
            X, y, chosen, self.targets.label_kinds({}), self.targets.takes_unlabelled
        )
        if not texts:
            raise InputError("X has no rows. Give it some texts.")
        if (stand_in := next((label for label in labels if label is not None), None)) is None:
            raise InputError("Every label is missing. Give some rows one, or start from names with bertune.fit.")
        # With the stand-in, a message about a label still has its row's index.
        filled = [stand_in if label is None else label for label in labels]
        names = rows.class_names(X, columns.label) if y is None or isinstance(y, str) else None
        facts = {"columns": list(columns), "is_pair": "text_pair" in texts[0]}
        facts |= self.targets.learn(filled, y, names, parent)
        table = as_columns(X)
        if wanted := cells.wanted_columns(table, columns, given):
            facts["cells"], texts = wanted, cells.with_cells(texts, table, wanted)
        if weights is not None or given.get("weight_column") is not None:
            facts["is_weighted"], texts = True, cells.with_weights(texts, table, weights, given.get("weight_column"))

        pairs = zip(labels, self.targets(facts).written(filled, y), strict=True)
        written = [None if label is None else spelled for label, spelled in pairs]
        files = {"train_file": RowFile.of_rows(texts, written)}
        if None in written:
            files["unlabelled_file"] = RowFile.of_unlabelled(texts, written)
            facts["unlabelled_rows"] = files["unlabelled_file"].name
        facts["train_rows"] = files["train_file"].name
        return facts, files | _label_files(facts)

    def _read_rows(
        self, X: Any, y: Any, chosen: rows.Columns, kinds: Sequence[LabelKind], may_lack: bool = False
    ) -> tuple[rows.Columns, Texts, list[Any]]:
        if y is None or isinstance(y, str):
            own = chosen._replace(label=y or chosen.label)
            if of_tool := read_tool_rows(X, own, kinds, self.get_params()["unmarked_rows"]):
                if of_tool.left_out and any(map(self.get_params().get, (*cells.LISTS_OF_COLUMNS, "weight_column"))):
                    raise InputError("Some rows of X are not labelled. To use its other columns, remove those rows.")
                for reason, count in of_tool.left_out.items():
                    _warn(f"{count} rows of X {reason}, and are left out.")
                return of_tool.columns, of_tool.texts, of_tool.labels
        table = as_columns(X)
        columns = find_columns(table, y, chosen, cells.named_columns(self.get_params()))
        texts = rows.texts_of(table, columns, self.reads_words)
        return columns, texts, rows.labels_of(table, y, columns, texts, may_lack)

    def _train(self, folder: Path, fit: Fit, files: Mapping[str, RowFile], remarks: Sequence[str]) -> None:
        settings = self.get_params()
        del settings["keep_rows"]
        settings |= {name: cells.as_setting(settings[name]) for name in cells.LISTS_OF_COLUMNS if name in settings}
        settings["weight_column"] = cells.WEIGHT_KEY if fit.facts.get("is_weighted") else None
        # Every row of X is an example, and every number of y a value.
        settings |= {"do_train": True, "skip_labels": "none" if fit.facts["task_name"] == "regress" else None}
        settings["do_eval"] = "dev_file" in files or settings["dev_fraction"] is not None
        if settings["keep_checkpoint_max"] is None:
            settings["keep_checkpoint_max"] = 1
        run_on({flag: file.write(folder) for flag, file in files.items()}, folder, fit.facts, settings, remarks)
        run_files.write_description(folder, fit.facts, fit.parameters)
        storage.sync(folder)

    def _folders_of_parent(self) -> list[TemporaryFolder]:
        """An earlier model stays as long as `init_checkpoint` names it, so that this one can be cloned and refitted."""
        start = Path(str(self.get_params()["init_checkpoint"]))
        return [folder for folder in vars(self).get("_temporary", []) if start.is_relative_to(folder.path)]

    def _opened(self, folder: Path, facts: dict[str, Any], temporary: list[TemporaryFolder]) -> Self:
        self.output_dir_ = storage.shown(folder)
        self._facts = facts
        self._predictor = None
        self._temporary = temporary
        return self

    def _fitted_facts(self) -> dict[str, Any]:
        check_is_fitted(self, "output_dir_")
        return self._facts

    def _folder(self) -> Path:
        check_is_fitted(self, "output_dir_")
        return storage.local_path(self.output_dir_)

    def _keeps_rows(self) -> bool:
        value = self.get_params()["keep_rows"]
        if value not in (True, False, None):
            raise InputError(f"keep_rows must be True or False, not {excerpt(value)}.")
        return bool(value)

    def _as_in_training(self, texts: Texts, facts: Mapping[str, Any]) -> Texts:
        if texts and ("text_pair" in texts[0]) != facts["is_pair"]:
            raise InputError(
                f"The model was trained on {'pairs' if facts['is_pair'] else 'single texts'}. Give it those."
            )
        return texts

    def _unlabelled(self, X: Any) -> Texts:
        facts = self._fitted_facts()
        table = as_columns(X)
        columns = find_columns(table, None, rows.Columns(*facts["columns"]))
        texts = self._as_in_training(rows.texts_of(table, columns, self.reads_words), facts)
        return cells.with_cells(texts, table, facts.get("cells", ()))

    def _labelled(self, X: Any, y: Any, facts: Mapping[str, Any]) -> tuple[Texts, list[Any]]:
        """The texts, and their labels as the task's file has them."""
        _, texts, labels = self._read_rows(X, y, rows.Columns(*facts["columns"]), self.targets.label_kinds(facts))
        if names := facts.get("cells"):
            texts = cells.with_cells(texts, as_columns(X), names)
        return self._as_in_training(texts, facts), self.targets(facts).written(labels, y)

    def _loaded(self) -> Predictor:
        if self._predictor is None:
            self._predictor = Predictor.load(self.output_dir_, backbone=self.get_params()["backbone"])
        return self._predictor

    def _prepared(self, texts: Texts) -> Iterator[list[Prepared]]:
        for start in range(0, len(texts), _CHUNK_ROWS):
            yield self._loaded().prepare(texts[start : start + _CHUNK_ROWS], counted_before=start)

    def _answers(self, texts: Texts, decode: str = "decode") -> list[Any]:
        return [answer for chunk in self._prepared(texts) for answer in self._loaded().answer(chunk, decode)]

    def _predictions(self, X: Any, decode: str = "decode") -> list[Any]:
        """scikit-learn fixes what `predict` returns, so the rows that were cut are named in a warning."""
        answers = self._answers(self._unlabelled(X), decode)
        if cut := [index for index, answer in enumerate(answers) if answer.get(TRUNCATED)]:
            _warn(
                f"The model read only a part of the rows at index {listing(cut)}. truncated(X) marks them. "
                "To read more, fit with a larger max_seq_length, or with pooled_windows."
            )
        return answers

    def truncated(self, X: Any) -> Any:
        """An array that is True for each row which is too long for the model to read all of it."""
        chunks = self._prepared(self._unlabelled(X))
        return np.array([bool(row.extras.get(TRUNCATED)) for chunk in chunks for row in chunk], bool)

    def report(self, X: Any = None, y: Any = None) -> Report:
        """Scores the model, and writes its page. With no rows given, those are the dev rows of `fit`."""
        folder, facts = self._folder(), self._facts
        run, train_rows = run_files.trained_run(folder), facts.get("train_rows")
        if X is None:
            # A run of the command may have been given its dev set after training.
            had_dev_rows = train_rows is None or run.settings["do_eval"]
            if had_dev_rows and reports.has_report(folder):
                return reports.read_report(folder)
            if had_dev_rows or not (folder / run_files.ROWS_FOLDER / str(train_rows)).is_file():
                raise InputError(
                    "This model has no rows to report on. Pass X and y. "
                    "A pickled or saved model keeps its rows only with keep_rows=True."
                )
            return self._report_on_training_rows(folder / run_files.ROWS_FOLDER / str(train_rows))

        texts, labels = self._labelled(X, y, facts)
        file = RowFile.of_rows(texts, labels)
        if file.name == train_rows or reports.are_training_rows(texts, run):
            return self._report_on_training_rows(file)
        if run.is_without_rows:
            # That folder may be passed on, so it must stay without rows.
            return reports.read_report(self._score_apart(file))
        self._score(file.write(folder), folder)
        return reports.read_report(reports.latest_results_folder(folder))

    def _report_on_training_rows(self, file: RowFile | Path) -> Report:
        """Nothing that is fitted to them, such as a calibration, may reach the model's run."""
        _warn(reports.OF_TRAINING_ROWS)
        folder = self._score_apart(file)
        reports.mark_as_of_training_rows(folder)
        return reports.read_report(folder, of_training_rows=True)

    def _score_apart(self, file: RowFile | Path) -> Path:
        apart = TemporaryFolder()
        self._score(file if isinstance(file, Path) else file.write(apart.path), apart.path, self.output_dir_)
        self._temporary = [*self._temporary, apart]
        return apart.path

    def _score(self, file: Path, folder: Path, init_checkpoint: str | None = None) -> None:
        given = self.get_params()
        settings = {name: given[name] for name in ("verbose", "backbone", "cache_dir")}
        settings |= {"do_eval": True, "init_checkpoint": init_checkpoint}
        settings["score_by"] = cells.as_setting(given.get("score_by"))
        if self._facts["task_name"] in ("classify", "multilabel"):
            settings["allow_unseen_labels"] = True
        run_on({"dev_file": file}, folder, self._facts, settings)

    def save(self, path: storage.PathLike) -> None:
        """Copies the model to a new folder, which is an ordinary run. It holds the rows only with `keep_rows`."""
        source, target = self._folder(), storage.fetch(storage.mapped_path(path))
        if target.resolve() == source.resolve():
            return
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise InputError(f"{storage.shown(target)}: is not empty, and is left as it is. Give a new folder.")
        run_files.write_copy(run_files.copied_files(source, self._keeps_rows()), target)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Opens what `save` wrote, or a run of the command, whose labels are texts."""
        folder = storage.local_path(path)
        run = run_files.trained_run(folder)
        first, *others = run.tasks
        own_answers = [create_processor(name).answer.head for name in cls.task_names]
        if others or first.scope or first.answer.head not in own_answers:
            raise InputError(
                f"{storage.shown(folder)}: has the head of {run.settings['task_name']}. Open it with bertune.Predictor."
            )
        if description := run_files.read_description(folder):
            model = cls(**parameters.from_stored(description["parameters"]))
            return model._opened(folder, description["facts"], [])

        labels = run.task.get("labels") or run.task.get("tags")
        facts = {"columns": [None] * 3, "task_name": run.settings["task_name"], "classes": labels, "listed": labels}
        if table := first.notes.get("table"):
            facts["cells"] = [column["name"] for column in table["columns"]]
            facts["columns"] = [first.notes["columns"][name] for name in parameters.OF_COLUMNS]
        facts["is_pair"] = "text_pair" in Predictor.load(folder).fields[None]
        facts["form"] = "lists" if first.answer.has_several_labels else "one"
        return cls()._opened(folder, facts, [])

    def __getstate__(self) -> dict[str, Any]:
        """A copy may be opened on another machine, so it carries the model's files and not their place."""
        of_this_process = ("output_dir_", "_predictor", "_temporary")
        state = {name: value for name, value in vars(self).items() if name not in of_this_process}
        if "output_dir_" in vars(self):
            state["_files"] = dict(run_files.copied_files(self._folder(), self._keeps_rows()))
        return {**state, "_format_version": PICKLE_FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version", 1)
        storage.check_format_version(Path("The pickle"), {"format_version": version}, PICKLE_FORMAT_VERSION)
        files = state.pop("_files", None)
        # A pickle of version 1 has a cache that is no longer used, and lacks the parameters that came later.
        state.pop("_names", None)
        self.__dict__.update({**self._defaults, "_temporary": [], **state})
        if files:
            temporary = TemporaryFolder()
            run_files.write_copy(files.items(), temporary.path)
            self._opened(temporary.path, self._facts, [temporary])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags


def _label_files(facts: Mapping[str, Any]) -> dict[str, RowFile]:
    listed = [*facts.get("listed", ()), *facts.get("names", ()), *facts.get("kept", ())]
    return {"labels_file": RowFile.of_labels(listed)} if listed else {}


def _warn(message: str) -> None:
    """At the caller's line, and on every call: `warnings.warn` would show a message only once for that line."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    assert frame is not None
    module = frame.f_globals.get("__name__", "")
    warnings.warn_explicit(message, UserWarning, frame.f_code.co_filename, frame.f_lineno, module)
