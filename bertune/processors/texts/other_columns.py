"""The methods by which `classify`, `multilabel` and `regress` take up a table's other columns."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from bertune.errors import InputError
from bertune.processors.columns.joined import JoinedModel
from bertune.processors.columns.model import TableModel
from bertune.processors.columns.options import Asked, ColumnOptions, names_in, unread_remark
from bertune.processors.columns.table import MOST_LABELS, Table
from bertune.processors.inputs import Split, TaskSetup

if TYPE_CHECKING:
    from bertune.processors.texts.generic import ClassifyProcessor, MultilabelFileProcessor, RegressProcessor

_TableTask: TypeAlias = "ClassifyProcessor | MultilabelFileProcessor | RegressProcessor"

_log = logging.getLogger(__name__)


def prepare_columns(task: _TableTask) -> None:
    setup, options = task.setup, task.setup.settled(ColumnOptions)
    asked = Asked.parse(options.feature_columns)
    _refuse_other_columns(setup)
    table: Table | None
    if stored := (setup.saved or {}).get("table"):
        table = Table.from_notes(stored)
        if setup.folder and not setup.is_training:
            table.fitted = TableModel.stored_in(setup.folder)
    else:
        table = _surveyed(task, asked) if asked.kinds or asked.takes_all else None
    if table:
        task.joined = JoinedModel(task, task.target, task.link, setup, table)
        task.reader.read_only(table.names)
    if setup.is_training and options.weight_column:
        task.mean_row_weight = _mean_weight(task)
    if setup.is_training and task.reader.unread and not asked.takes_all:
        _log.info("%s", unread_remark(task.reader.unread))


def cells_to_score_by(task: _TableTask, read: Callable[[], Iterable[Any]]) -> Mapping[str, Sequence[str]]:
    if not (names := names_in(task.setup.inputs.options.score_by)):
        return {}
    with task.reader.also_reading(names):
        rows = [[example.cells[name] for name in names] for example in read()]
    return dict(zip(names, zip(*rows, strict=True), strict=False))


def _refuse_other_columns(setup: TaskSetup) -> None:
    given, earlier = setup.inputs.options.feature_columns, (setup.saved or {}).get("feature_columns")
    if given and setup.saved and given != earlier:
        trained = f"with `feature_columns={earlier}`" if earlier else "without other columns"
        raise InputError(
            f"The model was trained {trained}. Leave out `feature_columns`, or train in a new `output_dir`."
        )
    if given and not earlier and not setup.is_training:
        raise InputError("Columns are learned from a table of training rows. Leave out `feature_columns`.")


def _surveyed(task: _TableTask, asked: Asked) -> Table:
    if len(task.describe().get("labels", ())) > MOST_LABELS:
        raise InputError(f"`feature_columns` is for up to {MOST_LABELS:,} labels. Leave it out, or merge labels.")
    kinds = dict(zip(task.reader.spelled(asked.kinds), asked.kinds.values(), strict=True))
    return Table.surveyed(task.read_unchecked(Split.TRAIN, task.setup.inputs), kinds)


def _mean_weight(task: _TableTask) -> float:
    weights = np.fromiter((x.weight for _, x in task.read_unchecked(Split.TRAIN, task.setup.inputs)), float)
    if not weights.any():
        raise InputError("Every training row has the weight 0. Check `weight_column`.")
    return float(weights.mean())
