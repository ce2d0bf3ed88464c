"""A class's name, and its description, as texts of that class."""

import re

from bertune.processors.inputs import TaskInputs
from bertune.processors.labels import read_described_labels


def class_texts(labels: list[str], inputs: TaskInputs) -> list[tuple[str, str]]:
    """Each text with its label, such as `card arrival` for `card_arrival`.

    None at all if some class has no letter, or most have only codes, such as `a` or `c12`.
    """
    path = inputs.options.labels_file
    descriptions = read_described_labels(path, inputs.reading.encoding) if path else {}
    found = []
    for label in labels:
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).replace("_", " ")
        texts = [text for text in (name, descriptions.get(label, "")) if re.search(r"[^\W\d]", text)]
        if not texts:
            return []
        found += [(text, label) for text in texts]
    has_words = {label for text, label in found if re.search(r"[^\W\d]{2}", text)}
    return found if len(has_words) > len(labels) / 2 else []
