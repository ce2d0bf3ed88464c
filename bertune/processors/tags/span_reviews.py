"""Reviews of answers that lie in the text: tags, phrases and the answers to questions."""

import collections
import dataclasses
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from bertune.data.readers.tagged_text import TaggedExample
from bertune.metrics import separation
from bertune.metrics.answers import answer_scores, is_unspaced
from bertune.metrics.classification import example_scores
from bertune.metrics.entities import OUTSIDE, Entity, find_entities
from bertune.metrics.tallies import Measure, label_tallies
from bertune.processors.task import Prediction
from bertune.processors.texts.text_reviews import Shown
from bertune.reports.review import WRONG_BOUNDARY, Case, Claim, Decisions, Fault, LabelGroup, Mark, Pair, Review, Sample

Confusions = collections.Counter[Pair]

_PREFIX = "tag_"
_OPENING_WORDS = 3
_ENTITIES_NOTE = (
    "An entity counts once for each type of the answers that overlap it, so a row may sum to more than “In dev”."
)


def tagged_units(tags: Sequence[str], has_entities: bool) -> list[Entity]:
    """Without entities, each word is a unit."""
    return find_entities(tags) if has_entities else [Entity(tag, n, n + 1) for n, tag in enumerate(tags)]


def listed(text: str, marks: Iterable[Mark]) -> str:
    quoted = ((mark.label, text[mark.start : mark.end]) for mark in marks)
    return "\n".join(f"{label}: {words}" if label else words for label, words in quoted)


def unit_marks(example: TaggedExample, units: Iterable[Entity], side: str) -> list[Mark]:
    return [Mark(example.spans[x.start][0], example.spans[x.end - 1][1], side, x.type) for x in units]


def _confusions(gold: Iterable[tuple[Any, str]], answered: Iterable[tuple[Any, str]]) -> Confusions:
    """Both are (place, label). Where the places differ, each side is confused with no label."""
    wanted, found = dict(gold), dict(answered)
    return collections.Counter((wanted.get(place), found.get(place)) for place in wanted | found)


def _span_errors(missed: Sequence[Entity], spurious: Sequence[Entity]) -> Iterator[Fault]:
    """A gold entity and an answer that share a word are one error, of the boundary, the type or both."""
    at_word, met = {word: x for x in spurious for word in range(x.start, x.end)}, set[Entity]()
    for gold in missed:
        overlapping = {x.type: x for word in range(gold.start, gold.end) if (x := at_word.get(word))}
        met.update(at_word[word] for word in range(gold.start, gold.end) if word in at_word)
        if not overlapping:
            yield Fault("missed", gold.type, pair=(gold.type, None))
        for label, answer in overlapping.items():
            if label == gold.type:
                yield Fault("wrong boundary", label, pair=(label, WRONG_BOUNDARY))
            else:
                kind = "wrong type" if answer[1:] == gold[1:] else "wrong type and boundary"
                yield Fault(kind, f"{label} for {gold.type}", pair=(gold.type, label))
    yield from (Fault("invented", x.type, pair=(None, x.type)) for x in spurious if x not in met)


def _decisions(meaning: str, claims: Sequence[tuple[float, bool]], positives: int) -> Decisions:
    return Decisions(meaning, [claim[0] for claim in claims], [claim[1] for claim in claims], positives)


def tags(
    shown: Shown, examples: Sequence[TaggedExample], predictions: Sequence[Prediction], has_entities: bool
) -> Review:
    commonest = statistics.mode([tag for x in examples for tag in x.tags or () if tag != OUTSIDE] or [OUTSIDE])

    def tallies(gold: Sequence[str], answer: Sequence[str]) -> dict[str, float]:
        wanted, found = (set(tagged_units(side, has_entities)) for side in (gold, answer))
        words = {"words": len(gold), "right_words": sum(x == y for x, y in zip(gold, answer, strict=True))}
        of_gold, answered, correct = ([unit.type for unit in side] for side in (wanted, found, wanted & found))
        return {**words, "frame": int(gold == answer), **label_tallies(of_gold, answered, correct, _PREFIX)}

    cases, claims, confusions, positives = [], list[Claim](), Confusions(), 0
    for (guid, sample), example, prediction in zip(shown, examples, predictions, strict=True):
        gold, answer = example.tags or [], prediction["tags"]
        wanted, found = (tagged_units(side, has_entities) for side in (gold, answer))
        right = set(wanted) & set(found)
        missed, spurious = ([unit for unit in side if unit not in right] for side in (wanted, found))
        faults = list(_span_errors(missed, spurious))
        pairs = [fault.pair for fault in faults]
        confusions.update([*((unit.type, unit.type) for unit in wanted if unit in right), *pairs])
        own = [
            Claim(x["type"], x["probability"], unit in right)
            for x, unit in zip(prediction.get("entities", ()), found, strict=False)
        ]
        claims += own
        positives += len(wanted)
        marks = [*unit_marks(example, missed, "gold"), *unit_marks(example, spurious, "answer")]
        severity = max((x.probability for x in own if not x.is_right), default=0.0) if has_entities else len(marks) // 2
        trivial = tallies(gold, [OUTSIDE if has_entities else commonest] * len(gold))
        cases.append(case := Case(guid, sample, tallies(gold, answer), trivial, "", severity if marks else None, marks))
        lines = (listed(example.text, [mark]) for mark in unit_marks(example, found, "answer"))
        case.answer_in_parts(zip(lines, (unit in right for unit in found), strict=True), "\n")
        case.confusions, case.faults = pairs, faults
    title, note = ("Entities", _ENTITIES_NOTE) if has_entities else ("Tags", "")
    measures: dict[str, Measure] = {f"eval_{x}": [x, _PREFIX] for x in ("f1", "precision", "recall", "macro_f1")}
    return Review(
        cases,
        {**measures, "eval_accuracy": ["mean", "right_words", "words", 1]},
        "finding no entity" if has_entities else f"always answering the commonest dev tag, {commonest}",
        severity="Confidence" if has_entities else "Wrong words",
        groups=[LabelGroup(title, _PREFIX, confusions, note)],
        decisions=_decisions("an entity is right", [claim[1:] for claim in claims], positives),
        claims=claims,
    )


def joined(slots: Review, intents: Review) -> Review:
    """A frame is right where both are."""

    def both(own: Mapping[str, float], other: Mapping[str, float]) -> dict[str, float]:
        return {**own, **other, "frame": own["frame"] * other["right"]}

    for case, intent in zip(slots.cases, intents.cases, strict=True):
        case.tallies, case.baseline = both(case.tallies, intent.tallies), both(case.baseline, intent.baseline)
        of_slots = ((text.removeprefix("\n"), is_right) for text, is_right in case.answer_parts)
        case.answer_in_parts([(intent.answer, intent.severity is None), *of_slots], "\n")
        case.confusions = [*intent.confusions, *case.confusions]
        case.faults = [
            *(Fault("wrong intent", f"{y} for {x}", pair=(x, y)) for x, y in intent.confusions),
            *case.faults,
        ]
        case.severity = max((x.severity for x in (case, intent) if x.severity is not None), default=None)
    measures: dict[str, Measure] = {
        "eval_slot_f1": slots.measures["eval_f1"],
        "eval_intent_accuracy": intents.measures["eval_accuracy"],
        "eval_frame_accuracy": ["mean", "frame", "count", 1],
        **{f"eval_intent_{x[0]}": x for x in intents.measures.values() if x[0] in separation.NAMES},
    }
    groups = [slots.groups[0]._replace(title="Slots"), intents.groups[0]._replace(title="Intents")]
    return dataclasses.replace(
        slots,
        measures=measures,
        groups=groups,
        baseline=f"{slots.baseline}, and {intents.baseline}",
        choices=intents.choices,
        decisions=intents.decisions,
        claims=intents.claims,
    )


def phrases(
    shown: Shown, golds: Sequence[list[Mark]], predictions: Sequence[Prediction], tokens: Sequence[tuple[Any, Any]]
) -> Review:
    """`tokens` has each example's gold and answered sets of (token, tag)."""

    def tallies(gold: Collection[tuple[int, str]], answer: Collection[tuple[int, str]]) -> dict[str, float]:
        of_gold, answered, correct = ([tag for _, tag in side] for side in (gold, answer, set(gold) & set(answer)))
        return {"count": 1, **example_scores([gold], [answer]), **label_tallies(of_gold, answered, correct, _PREFIX)}

    cases, claims, confusions = [], list[tuple[float, bool]](), Confusions()
    for (guid, sample), gold, prediction, (wanted, found) in zip(shown, golds, predictions, tokens, strict=True):
        marks = [Mark(x["start"], x["end"], "answer", x.get("tag", "")) for x in prediction["phrases"]]
        own = [
            (x["probability"], y._replace(side="gold") in gold)
            for x, y in zip(prediction["phrases"], marks, strict=True)
        ]
        claims += own
        confusions.update(pairs := _confusions(wanted, found))
        severity = None if wanted == found else max((share for share, is_right in own if not is_right), default=0.0)
        right = {mark._replace(side="gold") for mark in marks} & set(gold)
        wrong = [mark for mark in (*gold, *marks) if mark._replace(side="gold") not in right]
        cases.append(case := Case(guid, sample, tallies(wanted, found), tallies(wanted, ()), "", severity, wrong))
        case.answer_in_parts(((listed(sample.texts[-1], [mark]), mark not in wrong) for mark in marks), "\n")
        case.confusions = [(x, y) for x, y in pairs if x != y]
        if severity is not None:
            # Where phrases have no tags, all tokens have one label, by which the page filters.
            untagged = next(tag for _, tag in wanted | found)
            marked, answered = ({Entity(x.label or untagged, x.start, x.end) for x in side} for side in (gold, marks))
            case.faults = list(_span_errors(sorted(marked - answered), sorted(answered - marked)))
    return Review(
        cases,
        {f"eval_{name}": ["mean", name, "count", 1] for name in ("f1", "precision", "recall", "accuracy")},
        "marking nothing",
        groups=[LabelGroup("Marked tokens", _PREFIX, confusions)],
        decisions=_decisions("a phrase is exactly right", claims, sum(map(len, golds))),
    )


@dataclasses.dataclass(frozen=True)
class Answered:
    """`best` is the answer's entry of `nbest`, or None for no answer. Its offsets and `gold_spans` are in `context`."""

    guid: Any
    sample: Sample
    golds: Sequence[str]
    context: str
    gold_spans: Sequence[Sequence[int]]
    best: Mapping[str, Any] | None
    probability: float


def answers(questions: Sequence[Answered], has_nulls: bool) -> Review:
    def tallies(text: str, question: Answered) -> dict[str, float]:
        exact, f1 = answer_scores(text, question.golds, is_unspaced(question.context), has_nulls)
        return {"count": 1, "exact_match": exact, "f1": f1}

    cases = []
    for x in questions:
        text, opening = x.best["text"] if x.best else "", " ".join(x.context.split()[:_OPENING_WORDS])
        marks = [Mark(start, end, "gold") for start, end in x.gold_spans]
        marks += [Mark(x.best["start"], x.best["end"], "answer")] if x.best else []
        own, trivial = tallies(text, x), tallies("" if has_nulls else opening, x)
        severity = None if own["exact_match"] else x.probability
        cases.append(Case(x.guid, x.sample, own, trivial, text, severity, marks, [x.sample.texts[0], x.context]))
    claims = [(x.probability, case.severity is None) for x, case in zip(questions, cases, strict=True)]
    return Review(
        cases,
        {f"eval_{name}": ["mean", name, "count", 100] for name in ("f1", "exact_match")},
        "never answering" if has_nulls else f"answering with the context's first {_OPENING_WORDS} words",
        unit="questions",
        decisions=_decisions("the answer is exact", claims, len(cases)),
    )
