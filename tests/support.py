"""Small models and data for the tests, made up on the spot."""

import contextlib
import functools
import json
import random
import re
import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bertune.cli import run_flags
from bertune.data.padded_records import read_examples
from bertune.errors import InputError
from bertune.modeling import BertConfig, BertModel, GroverConfig
from bertune.modeling.network import Network
from bertune.processors import TaskSetup, TextEncoder, create_processor
from bertune.settings import spelled_as_flags
from bertune.tokenization import FullTokenizer

REPOSITORY = Path(__file__).parent.parent
TINY = "google/bert_uncased_L-2_H-128_A-2"

GOOD = ["good", "great", "fine"]
BAD = ["bad", "awful", "poor"]
FILLER = ["the", "film", "book", "was", "is", "very", "quite", "and"]
LETTERS = [*string.ascii_lowercase, *string.digits]
VOCAB = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *GOOD, *BAD, *FILLER),
    *(*LETTERS, *(f"##{letter}" for letter in LETTERS), *string.punctuation),
]


def as_flags(flags):
    return [f"--{name}={value}" for name, value in flags.items() if value is not None]


@contextlib.contextmanager
def refused(pattern):
    """The block raises an `InputError` whose message, as the command prints it, has the pattern."""
    with pytest.raises(InputError) as refusal:
        yield refusal
    assert re.search(pattern, message := spelled_as_flags(str(refusal.value))), message


def small_config(**changes):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    sizes |= {"max_position_embeddings": 64, "type_vocab_size": 2, "initializer_range": 0.2}
    return BertConfig(len(VOCAB), **(sizes | changes))


def write_checkpoint(prefix, tensors):
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[*tensors.values()],
    )
    return prefix


def read_checkpoint(prefix):
    return {name: tf.train.load_variable(str(prefix), name) for name, _ in tf.train.list_variables(str(prefix))}


def write_model(folder, **changes):
    config = small_config(**changes)
    return _write_variables(
        folder, config, "bert_config.json", lambda: BertModel(config, False, tf.zeros([1, 4], tf.int32), scope="bert")
    )


def _write_variables(folder, config, config_name, create):
    tensors = {}

    def record(next_creator, **arguments):
        variable = tensors[arguments["name"]] = next_creator(**arguments)
        return variable

    tf.random.set_seed(0)
    with tf.variable_creator_scope(record):
        create()
    folder.mkdir(exist_ok=True)
    (folder / config_name).write_text(config.to_json_string())
    write_lines(folder / "vocab.txt", VOCAB)
    return write_checkpoint(folder / "bert_model.ckpt", {name: value.numpy() for name, value in tensors.items()})


def copy_model(prefix, folder, change=lambda tensors: tensors):
    folder.mkdir()
    for name in ("bert_config.json", "vocab.txt"):
        shutil.copyfile(prefix.with_name(name), folder / name)
    return write_checkpoint(folder / "bert_model.ckpt", change(read_checkpoint(prefix)))


def copy_folder(source, target):
    """Copies contents without permissions, since the source may be read-only."""
    for path in source.rglob("*"):
        if path.is_file():
            (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / path.relative_to(source))
    return target


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def sentences(count, seed):
    """(text, label) pairs of mixed lengths, in which one word gives the label away."""
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        words = [*generator.choices(FILLER, k=generator.randint(0, 7)), generator.choice([BAD, GOOD][number % 2])]
        generator.shuffle(words)
        rows.append((" ".join(words), number % 2))
    return rows


def write_table(path, rows, header="text\tlabel"):
    return write_lines(path, [header, *("\t".join(map(str, row)) for row in rows)])


def write_labelled(path, rows):
    return write_table(path, rows, "sentence\tlabel")


def write_sentiment_folder(folder):
    write_labelled(folder / "train.tsv", sentences(44, 1))
    write_labelled(folder / "dev.tsv", sentences(13, 2))
    write_lines(folder / "test.tsv", ["index\tsentence", *(f"{i}\t{row[0]}" for i, row in enumerate(sentences(7, 3)))])
    return folder


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def read_features(path):
    return [features for _, features in read_examples(path)]


def probabilities(folder):
    return np.loadtxt(folder / "test_results.tsv", ndmin=2)


def losses(folder):
    return [entry["loss"] for entry in read_json_lines(folder / "train_log.jsonl")]


def snapshot(folder):
    """The bytes of every file but the cache's."""
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not {"records", ".lock"} & {*path.parts}
    }


@functools.cache
def encoder(max_seq_length=32):
    with tempfile.TemporaryDirectory() as folder:
        return TextEncoder(FullTokenizer(write_lines(Path(folder, "vocab.txt"), VOCAB)), max_seq_length)


def inputs(**flags):
    return run_flags.parse(["--do_train", "--output_dir=unused", *as_flags(flags)]).inputs


def prepared(task, is_evaluating=False, max_seq_length=32, **flags):
    """The task's processor as a training run with these flags would have it."""
    processor = create_processor(task)
    processor.prepare(TaskSetup(inputs(**flags), encoder(max_seq_length), None, True, is_evaluating))
    return processor


def write_decoder(folder, architecture="grover", **changes):
    """A small left-to-right model with random weights, and BERT's vocabulary."""
    config = GroverConfig.from_dict(
        small_config().to_dict() | {"type_vocab_size": 0, "architecture": architecture} | changes
    )
    return _write_variables(folder, config, "config.json", lambda: Network(config))


def assert_close(actual, expected):
    tf.nest.assert_same_structure(actual, expected)
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert got == (pytest.approx(wanted, abs=1e-4, rel=1e-4) if isinstance(wanted, float) else wanted)


def programs(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def write_json(path, value):
    path.write_text(json.dumps(value))


def long(*values):
    """A variation that CI has no time for. `make test-long` runs it."""
    return pytest.param(*values, marks=pytest.mark.long)


def some_long(values, *long_ones):
    return [long(value) if value in long_ones else value for value in values]
