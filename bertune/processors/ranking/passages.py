"""Cuts a candidate into the records that are scored for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bertune.data.features import Record
from bertune.processors.ranking.candidates import RankExample
from bertune.processors.text_encoder import TextEncoder, inputs_of, joined_inputs, sliding_spans

INFO_FORMAT_VERSION = 1


class Passage(NamedTuple):
    """`info` is its entry in an `.info` file."""

    record: Record
    info: dict[str, Any]


class Cut(NamedTuple):
    passages: list[Passage]
    is_truncated: bool


@dataclass(frozen=True)
class PassageCutter:
    encoder: TextEncoder
    max_query_length: int
    max_passages: int | None

    def __call__(self, examples: Sequence[RankExample]) -> Iterator[Cut]:
        texts = [text for x in examples for text in (x.query, x.text, (x.worse or {}).get("text", ""))]
        texts = list(dict.fromkeys([*texts, *(text for x in examples for _, text in x.knowledge or ())]))
        ids = dict(zip(texts, self.encoder.tokenizer.batch_ids(texts), strict=True)).__getitem__
        for example in examples:
            cut = self._cut(example, ids)
            yield _paired(cut, self._cut(RankExample(**example.worse), ids)) if example.worse else cut

    def padded(self, record: Record, is_pair: bool = False) -> dict[str, Any]:
        """Its features in a padded file. A better and a worse candidate are inputs 1 and 2."""
        from bertune.data.padded_records import pad_text

        parts = zip(inputs_of(record), ("1" if is_pair else "", "2"), strict=False)
        texts = (pad_text(text, self.encoder.max_seq_length, suffix) for text, suffix in parts)
        return {**{name: x for text in texts for name, x in text.items()}, "label_ids": record["label_ids"]}

    def _cut(self, example: RankExample, ids: Callable[[str], list[int]]) -> Cut:
        if example.passages is not None:
            parts = [(x["inputs"], {**x["info"], "label": x["label"]}) for x in example.passages]
            is_truncated = False
        else:
            # An empty text still gets a record, and so a score.
            query, text = ids(example.query), ids(example.text) or [self.encoder.pad_id]
            is_truncated, query = len(query) > self.max_query_length, query[: self.max_query_length]
            if example.knowledge is None:
                windows = self._windows(text, self.encoder.pair_room - len(query))
                parts = [([self.encoder.join(query, window)], info) for window, info in windows]
            else:
                parts = list(self._beside_knowledge(query, text, [(name, ids(x)) for name, x in example.knowledge]))
                is_truncated |= len(text) + max(len(query), self._knowledge_room) > self.encoder.pair_room
        kept = [part for part in parts if part[1]["passage_idx"] < (self.max_passages or 2**31)] or parts[:1]
        shared = {"query_id": example.query_id, "doc_id": example.doc_id, "label": example.label}
        passages = []
        for inputs, own in kept:
            info = {**shared, **own, "format_version": INFO_FORMAT_VERSION}
            text_features = joined_inputs(*inputs) if len(inputs) == 2 else inputs[0]
            passages.append(Passage({**text_features, "label_ids": info["label"]}, info))
        return Cut(passages, is_truncated or len(kept) < len(parts))

    @property
    def _knowledge_room(self) -> int:
        """Passages are as long as always fits, so that they are the same beside every candidate."""
        return max((self.encoder.pair_room - 1) // 2, 1)

    def _beside_knowledge(
        self, query: list[int], text: list[int], knowledge: list[tuple[str, list[int]]]
    ) -> Iterator[tuple[list[Record], dict[str, Any]]]:
        room = self.encoder.pair_room
        query = query[: room // 2 + 1] if len(query) + len(text) > room else query
        first = self.encoder.join(query, text[: room - len(query)])
        for name, ids in knowledge:
            for window, info in self._windows(ids or [self.encoder.pad_id], self._knowledge_room):
                yield [first, self.encoder.join(text[: room - len(window)], window)], {**info, "knowledge_id": name}

    def _windows(self, ids: list[int], room: int) -> Iterator[tuple[list[int], dict[str, Any]]]:
        for number, span in enumerate(sliding_spans(len(ids), room, self.encoder.doc_stride or room)):
            yield ids[span.start : span.stop], {"passage_idx": number, "start": span.start, "end": span.stop}


def _paired(better: Cut, worse: Cut) -> Cut:
    """Passage beside passage. Those of the shorter document are used again."""
    passages = []
    for number in range(max(len(better.passages), len(worse.passages))):
        first, second = (cut.passages[number % len(cut.passages)] for cut in (better, worse))
        record = {**joined_inputs(first.record, second.record), "label_ids": 1}
        passages.append(Passage(record, {**first.info, "worse_doc_id": second.info["doc_id"]}))
    return Cut(passages, better.is_truncated or worse.is_truncated)
