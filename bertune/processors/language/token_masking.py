"""BERT's masking. It draws in the original's order, so that one seed gives the original's records."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from bertune.errors import InputError
from bertune.processors.text_encoder import TextEncoder
from bertune.tokenization.wordpiece import CONTINUATION

DEFAULT_PROBABILITY = 0.15
DEFAULT_MAX_PREDICTIONS = 20

_MASK_SHARE, _KEPT_SHARE_OF_THE_REST = 0.8, 0.5
_MASK_TOKENS = ("[MASK]", "<mask>")
_WORD_STARTS = ("\u0120", "\u2581")


@dataclass(frozen=True)
class Masker:
    encoder: TextEncoder
    probability: float
    max_predictions: int
    whole_words: bool

    @cached_property
    def mask_token(self) -> str:
        token = next(
            (token for token in (self.encoder.special.mask, *_MASK_TOKENS) if token in self.encoder.tokenizer.vocab),
            None,
        )
        if token is None:
            raise InputError("The vocabulary lacks [MASK]. Give the one that came with the model.")
        return token

    @cached_property
    def mask_id(self) -> int:
        return self.encoder.tokenizer.vocab[self.mask_token]

    @cached_property
    def _all_ids(self) -> list[int]:
        return sorted(self.encoder.tokenizer.vocab.values())

    @cached_property
    def _continuing_ids(self) -> frozenset[int]:
        vocab = self.encoder.tokenizer.vocab if self.whole_words else {}
        marked = frozenset(index for token, index in vocab.items() if token.startswith(CONTINUATION))
        # Other vocabularies than WordPiece mark where a word starts.
        if len(marked) >= sum(token.startswith(_WORD_STARTS) for token in vocab):
            return marked
        return frozenset(
            index for token, index in vocab.items() if not token.startswith(_WORD_STARTS) and token.isalnum()
        )

    def __call__(self, ids: Sequence[int], generator: random.Random) -> tuple[list[int], list[int]]:
        """The ids as the model sees them, and the places to guess, ascending."""
        words: list[list[int]] = []
        for place, token in enumerate(ids):
            if token in (self.encoder.cls_id, self.encoder.sep_id):
                continue
            if words and token in self._continuing_ids:
                words[-1].append(place)
            else:
                words.append([place])
        generator.shuffle(words)
        wanted = min(self.max_predictions, max(1, round(len(ids) * self.probability)))
        masked, places = list(ids), list[int]()
        for word in words:
            if len(places) + len(word) <= wanted:
                places += word
                for place in word:
                    masked[place] = self._stand_in(ids[place], generator)
        return masked, sorted(places)

    def _stand_in(self, token: int, generator: random.Random) -> int:
        if generator.random() < _MASK_SHARE:
            return self.mask_id
        return token if generator.random() < _KEPT_SHARE_OF_THE_REST else generator.choice(self._all_ids)
