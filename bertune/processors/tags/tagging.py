"""`tagging`, a tag for each word, and `joint`, which adds an intent for the sentence."""

import collections
import itertools
import logging
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bertune import metrics, storage
from bertune.data.readers.tagged_text import TaggedExample
from bertune.errors import InputError
from bertune.metrics.entities import OUTSIDE, Entity, find_entities, iob2_tag, is_chunk_tag, to_iob2
from bertune.processors.answers import Answer, IntentAndTags, WordTags
from bertune.processors.formats.reader import Placed, Reader
from bertune.processors.formats.tables import TableOptions
from bertune.processors.formats.tagged_files import TaggedFiles, word_places
from bertune.processors.inputs import COLUMN_OPTIONS, READING_OPTIONS, Split, TaskSetup
from bertune.processors.labels import LabelSet, are_numbers
from bertune.processors.learned_labels import UNSEEN_REMEDY, FoundLabels, LearningOptions
from bertune.processors.registry import register
from bertune.processors.requests import TEXT, WORDS
from bertune.processors.tags import span_reviews
from bertune.processors.tags.token_windows import IGNORED, token_probabilities, token_records
from bertune.processors.task import Featurized, Head, Prediction, Window
from bertune.processors.task_with_reader import TaskWithReader
from bertune.processors.text_encoder import TextEncoder
from bertune.processors.texts import text_reviews
from bertune.processors.texts.classification import decode_label, write_probabilities
from bertune.reports.results import short_float
from bertune.reports.review import Review, Sample
from bertune.settings import setting
from bertune.tokenization.basic import CJK_CHARACTERS

_SEVERAL_CJK = re.compile(f"[{CJK_CHARACTERS}]{{2}}")
_OPENING_MARKS, _CLOSING_MARKS = "\"'([“‘", "\"')]”’,;:!?"

_log = logging.getLogger(__name__)


class TaggingOptions(LearningOptions, TableOptions):
    """tagging."""


def _word_pieces(examples: Sequence[TaggedExample], encoder: TextEncoder) -> list[list[list[int]]]:
    """The ids of each word of each example. A word that the tokenizer deletes is unknown, so no tag is lost."""
    words = [example.words for example in examples]
    # Byte pairs spell a word differently after a space, where it nearly always is.
    ids = iter(encoder.tokenizer.batch_ids([f" {word}" for own in words for word in own]))
    return [[next(ids) or [encoder.unknown_id] for _ in own] for own in words]


def _context_ids(example: TaggedExample, encoder: TextEncoder) -> list[int]:
    return encoder.tokenizer.encode(example.text_b).ids if example.text_b else []


@register("tagging")
class TaggingProcessor(TaskWithReader):
    """Entity tags of any scheme are learned and answered as IOB2. Others, such as parts of speech, are kept."""

    answer: Answer = WordTags()
    Options = TaggingOptions
    options = READING_OPTIONS | COLUMN_OPTIONS
    always_windows = True
    takes_recipe = True
    # Real dev sets, ATIS for one, have slots and intents that training lacks.
    allows_unseen_labels = True
    has_intents = False
    reader: TaggedFiles
    # Whether the training file spells an entity's words as ORG, and not as B-ORG and I-ORG.
    _has_bare_types = False

    def create_reader(self, setup: TaskSetup) -> Reader:
        return TaggedFiles(setup, self.label_rules, self.has_intents)

    def labels_of(self, example: TaggedExample) -> Sequence[str]:
        """The intent, the tags, and the entities' types."""
        tags = example.tags or []
        return [*filter(None, [example.label]), *tags, *(tag[2:] for tag in tags if tag[1:2] == "-")]

    def learn(self, examples: Iterator[Placed]) -> None:
        written, as_iob2 = collections.Counter[str](), collections.Counter[str]()
        places: dict[str, str] = {}
        first_odd: str | None = None
        for place, example in examples:
            for tag, at in zip(example.tags, word_places(place), strict=False):
                places.setdefault(tag, at)
            written.update(example.tags)
            as_iob2.update(to_iob2(example.tags))
            if self.reader.splits_cjk and any(map(_SEVERAL_CJK.search, example.words)):
                self.reader.splits_cjk = False
            odd = (
                f"{at}: {tag!r}"
                for tag, at in zip(example.tags, word_places(place), strict=False)
                if not is_chunk_tag(tag)
            )
            first_odd = first_odd or next(odd, None)
        if not written:
            raise InputError("Tags are learned from tagged words, and there are none. Pass `train_file`.")
        typed = sum(count for tag, count in written.items() if is_chunk_tag(tag) and len(tag) > 2)
        odd_count = sum(count for tag, count in written.items() if not is_chunk_tag(tag))
        is_zero_for_o = typed and {tag for tag in written if not is_chunk_tag(tag)} in ({"0"}, {"o"})
        if 0 < odd_count < typed or is_zero_for_o:
            raise InputError(f"{first_odd} is not O or a tag like B-PER, as the others are. Correct it.")
        if are_numbers(written) and not self.reader.tag_names and self.setup.saved is None:
            raise InputError(
                f"{next(iter(places.values()))}: the tags are numbers, so entities cannot be told from other words. "
                "List the tags' names in `labels_file`, such as O, B-PER and I-PER. If they are plain classes, list "
                "the numbers themselves."
            )
        self._has_bare_types = bool(odd_count) and not typed and written.most_common(1)[0][0] == OUTSIDE
        if self._has_bare_types:
            _log.info("The tags have no B- or I-, so a run of words with one tag is read as one entity.")
            as_iob2 = collections.Counter({OUTSIDE: written.pop(OUTSIDE)})
            as_iob2.update({iob2_tag(letter, tag): count for tag, count in written.items() for letter in "BI"})
        self._has_entities = not odd_count or self._has_bare_types
        names = self._settled_names(written, places)
        if self._has_entities:
            names = [OUTSIDE, *(iob2_tag(letter, kind) for kind in names for letter in "BI")]
        self._take_tags(names)
        if len(self._tags) < 2:
            raise InputError(f"Every training word has the tag {self._tags.names}. Check `label_column`.")
        choice = None if self.has_intents else self.setup.inputs.options.class_weights
        counts: collections.Counter[str] = collections.Counter()
        for tag, count in (as_iob2 if self._has_entities else written).items():
            counts[self._respelled(tag, None)] += count
        self._weights = self._tags.weights(choice, counts)

    def _settled_names(self, written: Mapping[str, int], places: Mapping[str, str]) -> list[str]:
        """The types of the entities, or else the tags."""
        found = FoundLabels(self.setup, "labels_file", self.label_rules.unwanted)
        earlier = [tag for tag in found.earlier("tags") if is_chunk_tag(tag) == self._has_entities]
        has_types = self._has_entities and not self._has_bare_types
        for tag, count in written.items():
            if not has_types or tag != OUTSIDE:
                found.add(tag[2:] if has_types else tag, places[tag], count)
        if self._has_entities:
            earlier = list(dict.fromkeys(tag[2:] for tag in earlier if tag != OUTSIDE))
        # A word cannot be left out of its sentence, so a tag that means none is never dropped unasked.
        return sorted(found.settled(earlier, may_drop=False, is_listed=bool(self.reader.tag_names)))

    def _take_tags(self, names: list[str]) -> None:
        self._tags = LabelSet(names, allow_unseen=self.label_rules.allows_unseen)
        self._types = LabelSet(dict.fromkeys(name[2:] for name in names if name != OUTSIDE))

    def _respelled(self, tag: str, place: str | None) -> str:
        """As the model spells it, if it is one of the model's. The log tells of one that has a `place`."""
        if self._has_entities and (tag == OUTSIDE or not is_chunk_tag(tag)):
            return tag
        prefix, name, names = (tag[:2], tag[2:], self._types) if self._has_entities else ("", tag, self._tags)
        if (known := names.find(name)) is None:
            return tag
        return prefix + (names.parse(name, place) if place else known)

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._take_tags(saved["tags"])
        self._has_entities, self._weights = all(map(is_chunk_tag, saved["tags"])), saved["class_weights"]
        self.reader.tag_names, self.reader.splits_cjk = saved["tag_names"], saved["splits_cjk"]
        self._has_bare_types = saved.get("has_bare_types", False)

    def describe(self) -> dict[str, Any]:
        return {"head": "tagging", "tags": self._tags.names}

    def notes(self) -> dict[str, Any]:
        return {**super().notes(), "class_weights": self._weights, "has_bare_types": self._has_bare_types}

    def group(self, example: TaggedExample) -> str:
        return example.text

    def stratum(self, example: TaggedExample) -> Hashable:
        return example.label or min((entity.type for entity in find_entities(example.tags or ())), default="")

    def check(self, example: TaggedExample, place: str, split: Split) -> TaggedExample:
        if example.tags is not None:
            if self._has_bare_types:
                example.tags = [tag if is_chunk_tag(tag) else iob2_tag("I", tag) for tag in example.tags]
            example.tags = list(map(self._respelled, example.tags, word_places(place)))
            tags = to_iob2(example.tags) if self._has_entities else example.tags
            for written, tag, at in zip(example.tags, tags, word_places(place), strict=False):
                if self._has_entities and not is_chunk_tag(written):
                    raise InputError(f"{at}: {written!r} is not O or a tag like B-PER. Correct it.")
                self._tags.parse(tag, at, UNSEEN_REMEDY)
            example.tags = tags
        return example

    def input_fields(self) -> Mapping[str, str]:
        return {"text": WORDS, "text_pair": TEXT} if self.takes_pairs() else {"text": WORDS}

    def example_from(self, fields: Mapping[str, Any], place: str) -> TaggedExample:
        example = self.reader.untagged(fields["text"])
        example.guid, example.text_b = place, fields.get("text_pair")
        return example

    def load_example(self, fields: Mapping[str, Any]) -> TaggedExample:
        return TaggedExample(**fields)

    def create_head(self) -> Head:
        from bertune.modeling import TaggingHead

        return TaggingHead(len(self._tags), self._weights)

    def featurize(self, examples: Sequence[TaggedExample], encoder: TextEncoder) -> Iterator[Featurized]:
        for example, pieces in zip(examples, _word_pieces(examples, encoder), strict=True):
            # A word's tag is on its first piece.
            tag_ids = [self._tags.index(tag) for tag in example.tags] if example.tags else [IGNORED] * len(pieces)
            targets = [x for tag, own in zip(tag_ids, pieces, strict=True) for x in (tag, *[IGNORED] * (len(own) - 1))]
            ids = list(itertools.chain.from_iterable(pieces))
            yield token_records(encoder, ids, targets, _context_ids(example, encoder), self.record_labels(example))

    def record_labels(self, example: TaggedExample) -> Mapping[str, Any]:
        return {}

    def tag_probabilities(self, example: TaggedExample, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        """All the `tags`, and their probabilities `by_word`, [words, tags]."""
        (pieces,) = _word_pieces([example], encoder)
        *firsts, length = itertools.accumulate(map(len, pieces), initial=0)
        by_word = token_probabilities(encoder, length, _context_ids(example, encoder), windows)[firsts]
        return {"tags": self._tags.names, "by_word": by_word}

    def decode(self, example: TaggedExample, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        by_word = self.tag_probabilities(example, windows, encoder)["by_word"]
        tags = [self._tags.names[index] for index in by_word.argmax(axis=1)]
        if not self._has_entities:
            return {"words": example.words, "tags": tags}
        confidence = by_word.max(axis=1)
        entities = [
            {**_located(example, entity), "probability": short_float(np.mean(confidence[entity.start : entity.end]))}
            for entity in find_entities(tags)
        ]
        return {"words": example.words, "tags": to_iob2(tags), "entities": entities}

    def metric_names(self) -> Sequence[str]:
        names = ["eval_f1", "eval_precision", "eval_recall", "eval_macro_f1", "eval_accuracy"]
        return names if self._has_entities else ["eval_accuracy", "eval_macro_f1"]

    def score(self, examples: Sequence[TaggedExample], predictions: Sequence[Prediction]) -> dict[str, float]:
        targets = [example.tags or [] for example in examples]
        answers = [prediction["tags"] for prediction in predictions]
        gold, given = ([[tag] for tags in side for tag in tags] for side in (targets, answers))
        scores = metrics.entity_scores(targets, answers) if self._has_entities else metrics.label_scores(gold, given)
        scores["accuracy"] = metrics.accuracy(gold, given) if gold else 1.0
        return {f"eval_{name.removeprefix('micro_')}": value for name, value in scores.items()}

    def report_sample(self, example: TaggedExample) -> Sample:
        units = span_reviews.tagged_units(example.tags or [], self._has_entities)
        intent = [example.label] if example.label else []
        found = span_reviews.listed(example.text, span_reviews.unit_marks(example, units, "gold"))
        texts = [*filter(None, [example.text_b]), example.text]
        return Sample(texts, [*intent, *(unit.type for unit in units)], "\n".join([*intent, found]).rstrip())

    def report_review(self, examples: Sequence[TaggedExample], predictions: Sequence[Prediction]) -> Review:
        return span_reviews.tags(self.report_samples(examples), examples, predictions, self._has_entities)

    def post_process(self, output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:
        super().post_process(output_dir, results)

        def lines() -> Iterator[str]:
            for _, prediction in results:
                pairs = zip(prediction["words"], prediction["tags"], strict=True)
                yield from (f"{' '.join(word.split()) or '_'}\t{tag}" for word, tag in pairs)
                yield ""

        storage.write_lines(output_dir / "predictions.conll", lines())


def _located(example: TaggedExample, entity: Entity) -> dict[str, Any]:
    start, end = example.spans[entity.start][0], example.spans[entity.end - 1][1]
    if example.is_raw:
        # "Oslo." names Oslo, and "U.S." keeps its stop.
        whole = example.text[start:end]
        kept = whole.rstrip(_CLOSING_MARKS if "." in whole.rstrip(_CLOSING_MARKS + ".") else _CLOSING_MARKS + ".")
        if inner := kept.lstrip(_OPENING_MARKS):
            start, end = start + len(kept) - len(inner), start + len(kept)
    return {"type": entity.type, "text": example.text[start:end], "start": start, "end": end}


@register("joint")
class JointProcessor(TaggingProcessor):
    """An intent for the sentence and a slot tag for each word. Class weights apply to the intents."""

    answer: Answer = IntentAndTags()

    class Options(TaggingOptions):
        """joint."""

        intent_column: str | None = setting(None, "The intent's column. The tags are in label_column.")
        intents_file: Path | None = setting(None, "The intents in order, as labels_file has the tags.")

    has_intents = True
    takes_recipe = True

    def learn(self, examples: Iterator[Placed]) -> None:
        intents: list[tuple[str, list[str]]] = []

        def noted() -> Iterator[Placed]:
            for place, example in examples:
                intents.append((place, [example.label]))
                yield place, example

        super().learn(noted())
        listed = self.setup.inputs.options.intents_file
        self._intents, counts = self.label_rules.learn(intents, listed, "intents_file", has_one_label=True)
        self._weights = self._intents.weights(self.setup.inputs.options.class_weights, counts)

    def restore(self, saved: Mapping[str, Any]) -> None:
        super().restore(saved)
        self._intents = self.label_rules.restore(saved)

    def classes(self) -> LabelSet | None:
        return getattr(self, "_intents", None)

    def notes(self) -> dict[str, Any]:
        return {**super().notes(), "labels_are_numbered": self._intents.numbered}

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "head": "joint", "labels": self._intents.names}

    def check(self, example: TaggedExample, place: str, split: Split) -> TaggedExample:
        if example.label is not None:
            example.label = self._intents.parse(example.label, place, UNSEEN_REMEDY)
        return super().check(example, place, split)

    def create_head(self) -> Head:
        from bertune.modeling import JointHead

        return JointHead(len(self._intents), len(self._tags), self._weights)

    def record_labels(self, example: TaggedExample) -> Mapping[str, Any]:
        return {"label_ids": self._intents.index(example.label or "")}

    def decode(self, example: TaggedExample, windows: Sequence[Window], encoder: TextEncoder) -> Prediction:
        return {**decode_label(self._intents, windows), **super().decode(example, windows, encoder)}

    def metric_names(self) -> Sequence[str]:
        return ["eval_slot_f1", "eval_intent_accuracy", "eval_frame_accuracy"]

    def score(self, examples: Sequence[TaggedExample], predictions: Sequence[Prediction]) -> dict[str, float]:
        scores = {name.replace("eval_", "eval_slot_", 1): x for name, x in super().score(examples, predictions).items()}
        intents = [str(example.label) for example in examples]
        answers = [prediction["label"] for prediction in predictions]
        by_intent = metrics.label_scores([[intent] for intent in intents], [[answer] for answer in answers])
        scores |= text_reviews.separation_results(
            [[intent] for intent in intents], predictions, self._intents.names, prefix="eval_intent_"
        )
        frames = [(x.label, x.tags) for x in examples], [(x["label"], x["tags"]) for x in predictions]
        return scores | {
            **{f"eval_intent_{name}": value for name, value in by_intent.items()},
            "eval_intent_accuracy": metrics.accuracy(intents, answers),
            "eval_frame_accuracy": metrics.accuracy(*frames),
        }

    def report_review(self, examples: Sequence[TaggedExample], predictions: Sequence[Prediction]) -> Review:
        intents = text_reviews.one_label(self.report_samples(examples), predictions, self._intents.names)
        return span_reviews.joined(super().report_review(examples, predictions), intents)

    def post_process(self, output_dir: Path, results: Iterable[tuple[Any, Prediction]]) -> None:
        super().post_process(output_dir, results)
        write_probabilities(output_dir, results)
