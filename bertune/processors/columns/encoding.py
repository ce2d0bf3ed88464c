"""Cells as numbers for a linear model and for trees. It needs only NumPy, so that an ONNX export can use it.

N is the number of rows. Words and categories are known by their hashes, so a model holds no text of a row.
"""

import collections
import datetime
import itertools
import math
import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from bertune.processors.columns.cells import CATEGORY, DATE, NUMBER, category_of, tidy
from bertune.tokenization.basic import COUNTED_WORD

Array = npt.NDArray[Any]

_WORD = re.compile(COUNTED_WORD)
_TEXT_CHARACTERS = 5000
_RAMPS = 8
# So many of a column's commonest categories are inputs of the trees.
_TERMS_FOR_TREES = 12
_FIRST_DAY = datetime.datetime(1970, 1, 1)


class Encoded(NamedTuple):
    """A sparse matrix for the linear model, as `values` at `rows` and `places`, and the trees' inputs, [N, some]."""

    rows: Array
    places: Array
    values: Array
    for_trees: Array

    def times(self, weights: Array) -> Array:
        """[size, K] -> [N, K]."""
        sums = np.zeros((len(self.for_trees), weights.shape[1]))
        np.add.at(sums, self.rows, self.values[:, None] * weights[self.places])
        return sums


class Encoder(NamedTuple):
    """What the training rows showed of one column. Its values are those that `Column.value` gives.

    A number is a *ramp* from 0 to 1 between each two `knots`, so a linear model can give it any bent line, and an
    outlier counts as the nearest knot. A *term* is a category, a word, two words, or a date's month or weekday.
    `terms` are sorted, and have their `term_weights`. `tree_terms` are the places of the commonest.
    """

    kind: str
    knots: Array
    terms: Array
    term_weights: Array
    tree_terms: Array

    @classmethod
    def learned(cls, kind: str, values: Sequence[Any], most_terms: int) -> "Encoder":
        numbers = _numbers(kind, values)
        known = numbers[~np.isnan(numbers)]
        knots = np.unique(known)
        if len(knots) > _RAMPS + 1:
            knots = np.unique(np.quantile(known, np.linspace(0, 1, _RAMPS + 1)))
        counts = collections.Counter(term for value in values for term in sorted(set(_terms(kind, value))))
        is_text = kind not in (NUMBER, DATE, CATEGORY)
        commonest = [term for term, count in counts.most_common(most_terms) if count > is_text]
        terms = np.array(sorted(commonest), np.uint32)
        rows_with = np.array([counts[term] for term in terms.tolist()])
        weights = 1 + np.log((len(values) + 1) / (rows_with + 1)) if is_text else np.ones(len(terms))
        tree_terms = np.searchsorted(terms, np.array([] if is_text else commonest[:_TERMS_FOR_TREES], np.uint32))
        return cls(kind, knots, terms, weights, tree_terms)

    @property
    def size(self) -> int:
        return len(self.terms) + max(len(self.knots) - 1, 0)

    def encode(self, values: Sequence[Any]) -> Encoded:
        rows, places, amounts = self._found_terms(values)
        marks = np.zeros((len(values), len(self.tree_terms)))
        hits, columns = np.nonzero(places[:, None] == self.tree_terms)
        marks[rows[hits], columns] = 1
        if len(self.knots) < 2:
            return Encoded(rows, places, amounts, marks)
        # A missing number stands at the middle knot, and has a term of its own.
        numbers = np.nan_to_num(_numbers(self.kind, values), nan=self.knots[len(self.knots) // 2])
        ramps = np.clip((numbers[:, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1)
        # Centred, they do not pull against the bias, and the fit ends sooner.
        centred = ramps - (np.arange(ramps.shape[1]) < len(self.knots) // 2)
        ramp_rows, ramp_places = np.nonzero(centred)
        return Encoded(
            np.concatenate([rows, ramp_rows]),
            np.concatenate([places, len(self.terms) + ramp_places]),
            np.concatenate([amounts, centred[ramp_rows, ramp_places]]),
            np.column_stack([marks, ramps.sum(1)]),
        )

    def _found_terms(self, values: Sequence[Any]) -> tuple[Array, Array, Array]:
        """Each row's have a length of 1, as TF-IDF's. A term that training lacked counts for nothing."""
        counted = [collections.Counter(_terms(self.kind, value)) for value in values]
        rows = np.repeat(np.arange(len(values)), [len(own) for own in counted])
        terms = np.fromiter(itertools.chain.from_iterable(counted), np.uint32)
        counts = np.fromiter(itertools.chain.from_iterable(own.values() for own in counted), float)
        places = np.searchsorted(self.terms, terms)
        is_known = places < len(self.terms)
        is_known[is_known] = self.terms[places[is_known]] == terms[is_known]
        rows, places = rows[is_known], places[is_known]
        amounts = (1 + np.log(counts[is_known])) * self.term_weights[places]
        return rows, places, amounts / np.sqrt(np.bincount(rows, amounts**2))[rows]


def _numbers(kind: str, values: Sequence[Any]) -> Array:
    """A date is its days since 1970."""
    if kind == DATE:
        return np.array([math.nan if x is None else (x - _FIRST_DAY) / datetime.timedelta(1) for x in values])
    return np.array(values, float) if kind == NUMBER else np.zeros(0)


def _terms(kind: str, value: Any) -> list[int]:
    if value is None:
        terms = ["missing"]
    elif kind == NUMBER:
        terms = []
    elif kind == DATE:
        terms = [f"month {value.month}", f"weekday {value.weekday()}", f"hours {value.hour // 3}"]
    elif kind == CATEGORY:
        terms = [category_of(value)]
    else:
        words = _WORD.findall(tidy(value[:_TEXT_CHARACTERS]).casefold())
        terms = [*words, *map(" ".join, itertools.pairwise(words))] or [""]
    return [zlib.crc32(term.encode(errors="surrogatepass")) for term in terms]
