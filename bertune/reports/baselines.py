"""A model against simpler answers to the same examples, and whether those examples can tell them apart."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bertune.metrics import resampling
from bertune.metrics.resampling import Rows
from bertune.metrics.tallies import Measure, Tallies
from bertune.reports.pages import number
from bertune.reports.review import Review

TF_IDF, BM25, UNTUNED = "TF-IDF", "BM25", "the untuned model"
TEXT_ALONE, COLUMNS_ALONE = "the text alone", "the columns alone"
COUNTING_WORDS = (TF_IDF, BM25)
BETTER, WORSE, NO_BETTER, UNCLEAR = "better", "worse", "no better", "unclear"
# With fewer, an interval is too narrow to show that there is no gain.
FEW_CASES = 50

# A gain of under this share of the score is taken for none.
_NEGLIGIBLE_SHARE = 0.02
# From this many cases on, the paired test takes long enough to leave out where it can say only one thing.
_MANY_CASES = 5000


class Baseline(NamedTuple):
    """`about` follows the name and "is". `tallies` has a row for each case."""

    name: str
    about: str
    tallies: Rows


def task_baseline(review: Review) -> list[Baseline]:
    """The one that the task itself gives, if any."""
    tallies = [case.baseline for case in review.cases]
    return [Baseline(review.baseline_name, review.baseline, tallies)] if review.baseline else []


@dataclass(frozen=True)
class Contest:
    """The first of `measures` decides. `tallies` are the model's, and `lower` the metrics for which that is better."""

    measures: Mapping[str, Measure]
    lower: Sequence[str]
    unit: str
    tallies: Rows
    baselines: Sequence[Baseline]

    def joined(self, other: "Contest") -> "Contest":
        """With the cases of another fold, and the baselines that both have."""
        theirs = {baseline.name: baseline.tallies for baseline in other.baselines}
        both = [x._replace(tallies=[*x.tallies, *theirs[x.name]]) for x in self.baselines if x.name in theirs]
        return dataclasses.replace(self, tallies=[*self.tallies, *other.tallies], baselines=both)

    def outcomes(self, interval: Sequence[float] | None = None) -> list[dict[str, Any]]:
        """One for each baseline. `interval` is that of the model's own score, where it is known."""
        # A baseline has no loss.
        measures = {name: measure for name, measure in self.measures.items() if name != "eval_loss"}
        return [self._outcome(baseline, measures, interval) for baseline in self.baselines] if measures else []

    def _outcome(
        self, baseline: Baseline, measures: Mapping[str, Measure], interval: Sequence[float] | None
    ) -> dict[str, Any]:
        metric, tallies = next(iter(measures)), Tallies(baseline.tallies)
        offered = {name: measure for name, measure in measures.items() if tallies.can_measure(measure)}
        scores = {name: resampling.whole(tallies, measure) for name, measure in offered.items()}
        score, sign = resampling.whole(Tallies(self.tallies), measures[metric]), -1 if metric in self.lower else 1
        outcome = {"name": baseline.name, "about": baseline.about, "scores": scores, "metric": metric, "model": score}
        outcome |= {"verdict": BETTER if sign * score > sign * scores[metric] else WORSE}
        is_far = interval is not None and abs(score - scores[metric]) > 2 * (interval[1] - interval[0])
        if is_far and tallies.size >= _MANY_CASES:
            return outcome | {"interval": None, "p_value": None}

        gap = resampling.difference([baseline.tallies], [self.tallies], measures[metric])
        if gap.p_value >= resampling.LEVEL:
            largest_gain = max(sign * gap.low, sign * gap.high)
            is_negligible = largest_gain <= _NEGLIGIBLE_SHARE * max(abs(gap.first), abs(gap.second))
            outcome["verdict"] = NO_BETTER if is_negligible and tallies.size >= FEW_CASES else UNCLEAR
        return outcome | {"interval": [gap.low, gap.high], "p_value": gap.p_value}


def as_verdict(outcome: Mapping[str, Any]) -> str:
    """A sentence, of any outcome but an unclear one."""
    return f"The model is {outcome['verdict']} than {_title(outcome)}: {_its_score(outcome)} {_against(outcome)}."


def as_doubt(outcomes: Sequence[Mapping[str, Any]], cases: str) -> str:
    """A sentence, of unclear outcomes. `cases` are counted and named, as in "87 dev examples"."""
    rivals, scores = " or ".join(map(_title, outcomes)), " and ".join(map(_against, outcomes))
    return f"{cases} are too few to tell whether the model beats {rivals}: {_its_score(outcomes[0])} {scores}."


def _title(outcome: Mapping[str, Any]) -> str:
    return f"counting words ({outcome['name']})" if outcome["name"] in COUNTING_WORDS else outcome["name"]


def _its_score(outcome: Mapping[str, Any]) -> str:
    return f"{outcome['metric']} is {number(outcome['model'])}"


def _against(outcome: Mapping[str, Any]) -> str:
    interval = " to ".join(map(number, outcome["interval"] or ()))
    words = f"against {number(outcome['scores'][outcome['metric']])}"
    return f"{words} (95% of the gap: {interval})" if interval else words
