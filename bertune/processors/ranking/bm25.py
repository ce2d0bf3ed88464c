"""Ranks by BM25, the usual score of shared words. It gives a first run or a baseline, and chooses passages."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from bertune import storage
from bertune.data.readers.trec_files import read_texts, run_line
from bertune.errors import InputError
from bertune.tokenization.basic import COUNTED_WORD

# The index is held in memory.
MAX_DOCUMENTS = 2_000_000

_TOKENIZING = {"token_pattern": COUNTED_WORD, "show_progress": False}

_log = logging.getLogger(__name__)


def _index(documents: Any) -> Any:
    import bm25s

    # The library logs each index that it builds.
    logging.getLogger("bm25s").setLevel(logging.WARNING)
    index = bm25s.BM25()
    index.index(documents, show_progress=False)
    return index


def write_bm25_run(path: Path, queries: Mapping[str, str], docs: Path, depth: int, encoding: str | None) -> None:
    import bm25s

    names, texts = [], []
    for _, name, text in read_texts(docs, encoding):
        names.append(name)
        texts.append(text)
        if len(names) > MAX_DOCUMENTS:
            raise InputError(f"{docs}: has over {MAX_DOCUMENTS:,} documents, too many to index here. Pass `run_file`.")
    if not (words := bm25s.tokenize(texts, **_TOKENIZING)).vocab.keys() - {""}:
        raise InputError(f"{docs}: holds no words. Check the path.")
    _log.info("There is no run file, so each query's candidates are its best %d documents by BM25.", depth)
    asked = bm25s.tokenize(list(queries.values()), return_ids=False, **_TOKENIZING)
    found, scores = _index(words).retrieve(asked, k=min(depth, len(names)), show_progress=False)
    lines = (
        run_line(query_id, names[number], rank, float(score))
        for query_id, own, own_scores in zip(queries, found, scores, strict=True)
        for rank, (number, score) in enumerate(zip(own, own_scores, strict=True))
    )
    storage.write_lines(path, lines)


def bm25_scorer(texts: Sequence[str]) -> Callable[[str], npt.NDArray[Any]]:
    """From a query to its score for each of the texts."""
    import bm25s

    words = bm25s.tokenize(list(texts), **_TOKENIZING)
    known = words.vocab.keys() - {""}
    index = _index(words) if known else None

    def scores(query: str) -> npt.NDArray[Any]:
        asked = [word for word in bm25s.tokenize([query], return_ids=False, **_TOKENIZING)[0] if word in known]
        return index.get_scores(asked) if index and asked else np.zeros(len(texts))

    return scores


def bm25_scores(query: Sequence[int], passages: Sequence[Sequence[int]]) -> list[float]:
    """Of token ids. A word is rare or common among these passages."""
    # The library takes no query or passage without words.
    query_words, *passage_words = ([*map(str, ids)] or ["none"] for ids in (query, *passages))
    return _index(passage_words).get_scores(query_words).tolist()
