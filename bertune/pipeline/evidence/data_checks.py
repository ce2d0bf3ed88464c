"""The report's section on the data: counts, balance, leaks and contradictions."""

import array
import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from bertune.processors.lineage import text_key
from bertune.reports.analysis import MAX_LISTED
from bertune.reports.diagnosis import FEW_ROWS
from bertune.reports.review import Sample, shortened

_LISTED_TEXTS = 20
_SHOWN_CHARACTERS = 300
# The key of an example with no text, which is a copy of no other.
_NO_TEXT = 0


def split_counts(name: str, counts: Mapping[str, Any], counted: Mapping[str, str]) -> dict[str, Any]:
    """From a split's entry in `run.json`."""
    left_out, used = counts.get("left_out", {}), counts.get("examples", 0)
    remarks = [[count, f"rows {reason}"] for reason, count in left_out.items() if count]
    remarks += [[counts[key], meaning] for key, meaning in counted.items() if counts.get(key)]
    return {
        "name": name,
        "read": used + sum(left_out.values()) - counts.get("swapped", 0) - counts.get("guessed", 0),
        "used": used,
        **{key: counts.get(key, 0) for key in ("repaired", "truncated", "empty", "tokens")},
        "unknown_share": counts.get("unknown_tokens", 0) / max(counts.get("tokens", 0), 1),
        "remarks": remarks,
    }


def _shown(sample: Sample) -> str:
    return "\n".join(shortened(text, _SHOWN_CHARACTERS) for text in sample.texts[:2])


def check_samples(splits: Mapping[str, Callable[[], Iterable[Sample]]], trained_keys: Any = ()) -> dict[str, Any]:
    """`splits` has `dev`, and perhaps `train`. Only digests are held, so listing a text takes a second pass.

    `trained_keys` are those of all that trained the model, in other tasks and in earlier runs too.
    """
    labels, keys, answered = {name: collections.Counter[str]() for name in splits}, {}, array.array("q")
    blank = dict.fromkeys(splits, 0)
    for name, samples in splits.items():
        keys[name] = array.array("q")
        for sample in samples():
            labels[name].update(sample.labels)
            has_text = any(map(str.strip, sample.texts))
            # A task that reads no texts has no blank ones.
            blank[name] += bool(sample.texts) and not has_text
            keys[name].append(key := text_key(sample.texts) if has_text else _NO_TEXT)
            answered.extend((key, hash(sample.gold)) if has_text and sample.gold is not None else ())
    texts, counts = np.unique(np.unique(np.reshape(answered, [-1, 2]), axis=0)[:, 0], return_counts=True)
    overlap = None
    if "train" in splits or len(trained_keys):
        is_shared = np.isin(keys["dev"], keys.get("train", ())) | np.isin(keys["dev"], trained_keys)
        is_shared &= np.not_equal(keys["dev"], _NO_TEXT)
        shared = (_shown(sample) for sample, is_own in zip(splits["dev"](), is_shared, strict=True) if is_own)
        overlap = {"count": int(is_shared.sum()), "texts": list(dict.fromkeys(shared))[:_LISTED_TEXTS]}
    totals = {name: own.total() for name, own in labels.items()}
    balance = [
        {"label": label, **{name: [own[label], own[label] / max(totals[name], 1)] for name, own in labels.items()}}
        for label, _ in sum(labels.values(), collections.Counter[str]()).most_common(MAX_LISTED)
    ]
    conflicts = {
        "count": int((counts > 1).sum()),
        "rows": _conflicts(splits, keys, texts[counts > 1][:_LISTED_TEXTS].tolist()),
    }
    trained, scored = labels.get("train"), labels["dev"]
    return {
        "checked": list(splits),
        "blank": blank,
        "balance": balance,
        "overlap": overlap,
        "conflicts": conflicts,
        "small_labels": {x: trained[x] for x in trained + scored if trained[x] < FEW_ROWS} if trained else {},
        "not_in_dev": [label for label in trained or () if label not in scored],
    }


def _conflicts(
    splits: Mapping[str, Callable[[], Iterable[Sample]]], keys: Mapping[str, Any], wanted: list[int]
) -> list[Any]:
    rows: dict[int, dict[str, Any]] = {}
    for name, samples in splits.items() if wanted else ():
        for sample, key in zip(samples(), keys[name], strict=True):
            if key in wanted and sample.gold is not None:
                golds = rows.setdefault(key, {"text": _shown(sample), "golds": []})["golds"]
                if (gold := shortened(sample.gold, _SHOWN_CHARACTERS)) not in golds and len(golds) < _LISTED_TEXTS:
                    golds.append(gold)
    return list(rows.values())
