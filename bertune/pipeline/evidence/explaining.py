"""The words behind a report's errors."""

import itertools

from bertune.pipeline.evidence.answering import Answerer
from bertune.pipeline.scoring import Scored
from bertune.processors import InputExample, Split
from bertune.processors.answers import explanations
from bertune.processors.data_processor import TableExample
from bertune.reports.errors import in_fair_order
from bertune.reports.review import Review

# Explaining reads as many tokens as the dev set has, within these bounds.
_FEWEST_TOKENS, _MOST_TOKENS = 30_000, 200_000
# Writing out this many probabilities takes about as long as reading a token.
_LABELS_FOR_A_TOKEN = 20
_SHOWN_WORDS = 3


def has_whole_texts(task: Scored) -> bool:
    """Not so for the original's records, which keep only ids, nor for a subclass's own examples or answers."""
    has_usual_answers = task.predictions[0].keys() & {"probabilities", "value"}
    is_usual = type(task.examples[0]) in (InputExample, TableExample) and has_usual_answers
    return bool(is_usual) and explanations.can_explain(task.member.task)


def explain_errors(answerer: Answerer, task: Scored, review: Review) -> None:
    """Gives a like share of each class's errors their `explanation`."""
    job, places, chosen = answerer.job, {id(case): place for place, case in enumerate(review.cases)}, []
    labels = task.predictions[0].get("probabilities", ())
    left = min(max(task.member.own(job.data[Split.DEV].counts).get("tokens", 0), _FEWEST_TOKENS), _MOST_TOKENS)
    for case in in_fair_order(review.cases):
        if explanations.is_short_enough(task.member.task, example := task.examples[places[id(case)]]):
            own = explanations.Explanation(task.member.task, example, job.model.encoder)
            if (left := left - own.tokens - len(own.variants) * len(labels) // _LABELS_FOR_A_TOKEN) < 0:
                break
            chosen.append((case, own))
    if not (rows := [job.tasks.row_of(task.member, x) for _, own in chosen for x in own.variants]):
        return
    predictions = iter(answerer.answers(rows, "Explaining"))
    for case, own in chosen:
        fault = next((x for x in case.faults if x.label in labels), None)
        of_variants = list(itertools.islice(predictions, len(own.variants)))
        found = own.found(task.predictions[places[id(case)]], of_variants, fault.label if fault else None)
        # A missed label is explained by what spoke against it.
        sign = -1 if fault and fault.kind == "missed" else 1
        telling = [x for x in found["words"][::sign] if x["weight"] * (sign if labels else x["weight"]) > 0]
        words = [{"text": x["text"][:100], "weight": x["weight"]} for x in telling[:_SHOWN_WORDS]]
        case.explanation = {"label": found["explained"], "words": words}
