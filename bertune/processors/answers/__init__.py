"""The kinds of answer that a task can give. A feature asks a task's `answer` what it can do, and never its class."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bertune.metrics.calibration import heated
from bertune.metrics.entities import OUTSIDE, find_entities, is_chunk_tag
from bertune.reports.results import short_floats

# A phrase's tag for a token that is in none.
BACKGROUND = "None_tag"
# Any two sets of tags share these.
TAGS_OF_NOTHING = frozenset((OUTSIDE, BACKGROUND))

_SMALLEST = 1e-30
_SEPARATION_METRICS = ("eval_roc_auc", "eval_average_precision")
_TEXT_AND_PAIR: Mapping[str, str] = {"text": "text_a", "text_pair": "text_b"}

# A line of predictions.jsonl: JSON values by name.
Prediction = dict[str, Any]


class LabelLayer(NamedTuple):
    """A layer of a head that has a row for each label. `key` is that of its labels in the task's `describe()`."""

    scope: str
    key: str


class ClassCutoffs(NamedTuple):
    """The least confidence at which each class is given. One that is not listed never is."""

    by_label: Mapping[str, float]


# A number is for all classes alike.
Cutoff = float | ClassCutoffs


class Answer:
    """Any answer. A task with this one has what needs no knowledge of it: hold-outs, the recipe, a report, exports.

    Attributes:
        head: What `describe()` calls it, by which a stored task's answer is known.
        is_of_whole_text: There is one for a text or a pair.
        has_several_labels: A text may have any number of them.
        is_by_word: There is one for each word.
        is_vector: It needs no head, so a model that was trained for anything gives it.
        explained_fields: The input fields whose words can be weighed, each with its name in an example.
        label_layers: By what each answers. A later run keeps the rows of the labels that it shares with this one.
        separation_metrics: ROC-AUC and average precision, which rows of one class alone do not give.
        refused_settings: Those that a task with this answer has no use for.
        transformers_kind: Transformers' kind of model for it, if there is one.
    """

    head: ClassVar[str | None] = None
    is_of_whole_text: ClassVar[bool] = False
    is_by_word: ClassVar[bool] = False
    is_vector: ClassVar[bool] = False
    has_several_labels: ClassVar[bool] = False
    explained_fields: ClassVar[Mapping[str, str]] = {}
    label_layers: ClassVar[Mapping[str, LabelLayer]] = {}
    separation_metrics: ClassVar[tuple[str, ...]] = ()
    refused_settings: ClassVar[tuple[str, ...]] = ("truncation", "pooled_windows")
    transformers_kind: ClassVar[str | None] = None

    def claims(self, described: Mapping[str, Any]) -> str | None:
        """What its probabilities are of, such as `rows`. None if it has none to calibrate."""
        return None

    def classes(self, described: Mapping[str, Any]) -> list[str]:
        """Those that it can claim."""
        return described["labels"]

    def calibrated(self, prediction: Prediction, temperature: float, cutoff: Any) -> Prediction:
        """With corrected probabilities, and without the claims that fall below a `Cutoff`, if there is one.

        That is a number, unless the task's review has `claims`.
        """
        raise NotImplementedError

    def abstaining(self, prediction: Prediction) -> Prediction:
        """Without any claim."""
        raise NotImplementedError

    def support(self, prediction: Prediction, label: str | None) -> float:
        """For an answer with `explained_fields`: the number that a word is weighed by."""
        raise NotImplementedError


class OfWholeText(Answer):
    is_of_whole_text = True
    refused_settings: ClassVar[tuple[str, ...]] = ()


class OneLabel(OfWholeText):
    head = "classification"
    explained_fields = _TEXT_AND_PAIR
    label_layers: ClassVar = {"one label": LabelLayer("", "labels")}
    separation_metrics: ClassVar[tuple[str, ...]] = _SEPARATION_METRICS
    transformers_kind: ClassVar[str | None] = "SequenceClassification"

    def claims(self, described: Mapping[str, Any]) -> str:
        return "rows"

    def calibrated(self, prediction: Prediction, temperature: float, cutoff: Cutoff | None) -> Prediction:
        given = prediction["probabilities"]
        shares = heated(np.array([list(given.values())]), temperature)[0]
        calibrated = {**prediction, "probabilities": dict(zip(given, short_floats(shares), strict=True))}
        if cutoff is None:
            return calibrated
        label = prediction["label"]
        calibrated |= {"likeliest_label": label, "abstained": False}
        return calibrated if _reaches(cutoff, label, shares[list(given).index(label)]) else self.abstaining(calibrated)

    def abstaining(self, prediction: Prediction) -> Prediction:
        return {**prediction, "label": None, "abstained": True}

    def support(self, prediction: Prediction, label: str | None) -> float:
        shares = prediction["probabilities"]
        # The others' sum keeps its digits where the label's own probability has rounded to 1.
        return _log_odds(shares[label], math.fsum(share for name, share in shares.items() if name != label))


class SeveralLabels(OfWholeText):
    head = "multilabel"
    has_several_labels = True
    explained_fields = _TEXT_AND_PAIR
    label_layers: ClassVar = {"several labels": LabelLayer("", "labels")}
    separation_metrics = _SEPARATION_METRICS

    def claims(self, described: Mapping[str, Any]) -> str:
        return "possible labels"

    def calibrated(self, prediction: Prediction, temperature: float, cutoff: Cutoff | None) -> Prediction:
        given = prediction["probabilities"]
        shares = _each_heated(list(given.values()), temperature)
        calibrated = {**prediction, "probabilities": dict(zip(given, short_floats(shares), strict=True))}
        if cutoff is None:
            return calibrated
        chosen = prediction["labels"]
        calibrated["likeliest_labels"] = chosen or [max(given, key=given.__getitem__)]
        sure = [name for name, share in zip(given, shares, strict=True) if _reaches(cutoff, name, share)]
        if not isinstance(cutoff, ClassCutoffs):
            return {**calibrated, "labels": sure, "abstained": not sure}
        # A class's precision was measured on the labels that were chosen, so no other may be added.
        sure = [name for name in sure if name in chosen]
        return {**calibrated, "labels": sure, "abstained": not sure or len(sure) < len(chosen)}

    def abstaining(self, prediction: Prediction) -> Prediction:
        return {**prediction, "labels": [], "abstained": True}

    def support(self, prediction: Prediction, label: str | None) -> float:
        share = prediction["probabilities"][label]
        return _log_odds(share, max(1 - share, 1e-7))


class Number(OfWholeText):
    head = "regression"
    explained_fields = _TEXT_AND_PAIR

    def support(self, prediction: Prediction, label: str | None) -> float:
        return prediction["value"]


class Relevance(Answer):
    """A document's score for a query."""

    head = "ranking"
    explained_fields: ClassVar = {"query": "query", "document": "text"}

    def support(self, prediction: Prediction, label: str | None) -> float:
        return prediction["score"]


class WordTags(Answer):
    """An answer that is held to a precision has `abstained` if it lost an entity by that."""

    head = "tagging"
    is_by_word = True
    label_layers: ClassVar = {"a word's tag": LabelLayer("", "tags")}
    transformers_kind = "TokenClassification"

    def claims(self, described: Mapping[str, Any]) -> str | None:
        """Tags such as parts of speech are answered with no probability."""
        return "entities" if all(map(is_chunk_tag, described["tags"])) else None

    def classes(self, described: Mapping[str, Any]) -> list[str]:
        return sorted({entity.type for tag in described["tags"] for entity in find_entities([tag])})

    def calibrated(self, prediction: Prediction, temperature: float, cutoff: Cutoff | None) -> Prediction:
        shares = _each_heated([entity["probability"] for entity in prediction["entities"]], temperature)
        pairs = zip(prediction["entities"], short_floats(shares), strict=True)
        calibrated = {**prediction, "entities": [{**entity, "probability": share} for entity, share in pairs]}
        if cutoff is None:
            return calibrated
        types = [entity["type"] for entity in prediction["entities"]]
        return self._keeping(calibrated, [_reaches(cutoff, *pair) for pair in zip(types, shares, strict=True)])

    def abstaining(self, prediction: Prediction) -> Prediction:
        return {**self._keeping(prediction, [False] * len(prediction["entities"])), "abstained": True}

    def _keeping(self, prediction: Prediction, are_kept: list[bool]) -> Prediction:
        tags, entities = list(prediction["tags"]), []
        for entity, words, is_kept in zip(prediction["entities"], find_entities(tags), are_kept, strict=True):
            if is_kept:
                entities.append(entity)
            else:
                tags[words.start : words.end] = [OUTSIDE] * (words.end - words.start)
        return {**prediction, "tags": tags, "entities": entities, "abstained": not all(are_kept)}


class IntentAndTags(OneLabel):
    """It is the intent that is calibrated and explained."""

    head = "joint"
    is_of_whole_text = False
    is_by_word = True
    explained_fields: ClassVar = {"text": "text", "text_pair": "text_b"}
    label_layers: ClassVar = {
        "one label": LabelLayer("intent/", "labels"),
        "a word's tag": LabelLayer("slots/", "tags"),
    }
    separation_metrics = ("eval_intent_roc_auc", "eval_intent_average_precision")
    refused_settings = Answer.refused_settings
    transformers_kind = None


class TokenTags(Answer):
    head = "phrase tagging"
    label_layers: ClassVar = {"a token's tag": LabelLayer("", "labels")}
    transformers_kind = "TokenClassification"


class TextSpan(Answer):
    head = "span"
    transformers_kind = "QuestionAnswering"


class MaskedTokens(Answer):
    head = "masked tokens"
    transformers_kind = "MaskedLM"


class NextToken(Answer):
    head = "next token"
    transformers_kind = "CausalLM"


class Vector(Answer):
    head = "embedding"
    is_vector = True
    refused_settings = ("pooled_windows", "sliding_windows", "write_padded_records")


_BY_HEAD: dict[str | None, type[Answer]] = {
    kind.head: kind
    for kind in (
        OneLabel,
        SeveralLabels,
        Number,
        Relevance,
        WordTags,
        IntentAndTags,
        TokenTags,
        TextSpan,
        MaskedTokens,
        NextToken,
        Vector,
    )
}


def stored_answer(described: Mapping[str, Any]) -> Answer:
    """That of a task of which only its `describe()` is left."""
    return _BY_HEAD.get(described.get("head"), Answer)()


def _reaches(cutoff: Cutoff, label: str, share: float) -> bool:
    return bool(share >= (cutoff.by_label.get(label, math.inf) if isinstance(cutoff, ClassCutoffs) else cutoff))


def _each_heated(probabilities: list[float], temperature: float) -> Any:
    """Of claims that each hold or not, whatever the others do."""
    given = np.array(probabilities, float)
    return heated(np.stack([1 - given, given], 1), temperature)[:, 1]


def _log_odds(share: float, against: float) -> float:
    return math.log(max(share, _SMALLEST)) - math.log(max(against, _SMALLEST))
