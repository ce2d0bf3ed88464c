"""A dev set taken out of the training set: its flags, and what the splitter has decided for one task."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from bertune.errors import InputError
from bertune.processors.inputs import TaskInputs
from bertune.settings import Settings, setting

DEFAULT_DEV_FRACTION = 0.1


class HoldoutOptions(Settings):
    """Holding out a dev set."""

    dev_fraction: float = setting(DEFAULT_DEV_FRACTION, "The share held out when there is no dev file.", 0.001, 0.9)
    dev_fold: str | None = setting(None, "Hold out one part of several, such as 2/5. num_folds does so for each.")
    allow_seen_dev_rows: bool = setting(
        False, "Hold out rows even if they may have trained the model to start from. That flatters the scores."
    )


@dataclass(frozen=True)
class Division:
    """Which of a task's training examples are held out.

    Attributes:
        plan: What the run saves as `held_out`, from which a later command makes the same division.
        is_held_out: A mark for each example. None where this command divides nothing.
        dev_source: Where the examples are read from, if the held-out ones are this command's dev set.
        keys: The `example_keys` of those that are held out.
    """

    plan: dict[str, Any] | None = None
    is_held_out: npt.NDArray[np.bool_] | None = None
    dev_source: TaskInputs | None = None
    keys: frozenset[int] = field(default=frozenset())

    def side(self, examples: Iterable[Any], is_dev: bool) -> Iterator[Any]:
        if self.is_held_out is None:
            yield from examples
            return
        for example, is_held_out in itertools.zip_longest(examples, self.is_held_out.tolist()):
            if example is None or is_held_out is None:
                raise InputError("The training file changed while it was read. Run the command again.")
            if is_held_out == is_dev:
                yield example

    def held_out_rows(self) -> list[int]:
        """The places of the held-out examples among all."""
        return [] if self.is_held_out is None else np.flatnonzero(self.is_held_out).tolist()
