"""The settings of the commands that take none of a run's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bertune.commands.settings.run_commands import RecordsSettings
from bertune.data.readers.documents import BREAKS
from bertune.data.readers.read_options import ColumnChoice, ReadOptions
from bertune.errors import InputError
from bertune.processors.embeddings.embed import EmbeddingProcessor
from bertune.processors.formats.tables import TableOptions
from bertune.processors.language.masked_lm import MaskingOptions
from bertune.processors.language.token_masking import DEFAULT_MAX_PREDICTIONS
from bertune.runs.run_settings import MAX_BATCH_SIZE, DeviceSettings, ModelSettings
from bertune.runs.tool_settings import Sampling
from bertune.settings import REQUIRED, Settings, setting
from bertune.tokenization.byte_pairs import GROVER_FIELDS

_RECORDS_HELP = "A TFRecord file, a folder of them, or comma-separated globs."
_VOCABULARY_HELP = "A model whose vocabulary to use, in the place of vocab_file."


class _Folds(Settings):
    """Sharing the input among jobs."""

    fold: int = setting(0, "Take the rows whose number from 0, modulo num_folds, is this.", 0, 9999)
    num_folds: int = setting(1, "The jobs that share the input.", 1, 10_000)

    def check(self) -> None:
        if self.fold >= self.num_folds:
            raise InputError(f"`fold` counts from 0, and must be below `num_folds`, which is {self.num_folds}.")


class PrepareDataSettings(_Folds):
    """Text and records."""

    input_fn: str = setting(
        "realnews.jsonl", "JSON Lines with the key text, a table or plain text, or a folder or globs."
    )
    base_fn: str | None = setting(None, "What the files' names begin with. realnews_, or for a folder news2016zh_.")
    vocab_file: Path | None = ModelSettings.like("vocab_file")
    init_checkpoint: str | None = setting(None, _VOCABULARY_HELP)
    do_lower_case: bool | None = ModelSettings.like("do_lower_case")
    max_seq_length: int = setting(1024, "A record has this many tokens, and one more.", 1, 2**20)
    seed: int = setting(1337, "The original sampled its windows. These cover all the text, whatever the seed.")
    add_extra_articles_to_end: bool = setting(True, "Go on with the next document in the same record.")
    document_break: str = setting("file", "What ends a document in plain text.", choices=BREAKS)
    text_column: str | None = ColumnChoice.like("text_column")
    encoding: str | None = ReadOptions.like("encoding")


class GenerateSettings(_Folds):
    """Model and prompts."""

    init_checkpoint: str = setting(
        REQUIRED, "A Grover checkpoint, an lm run, or a Hugging Face GPT-2.", aliases=["ckpt_fn", "model_ckpt"]
    )
    config_fn: Path | None = ModelSettings.like("bert_config_file", aliases=["model_config_fn"])
    vocab_file: Path | None = ModelSettings.like("vocab_file")
    do_lower_case: bool | None = ModelSettings.like("do_lower_case")
    backbone: str | None = ModelSettings.like("backbone")
    prompt: str | None = setting(None, "The text to continue. With no prompt or file, type them.", aliases=["input"])
    metadata_fn: Path | None = setting(
        None, "JSON Lines with the key prompt, text or title, a table, or a .txt of lines."
    )
    out_fn: Path | None = setting(None, "Write JSON Lines here, instead of to standard output.")
    text_column: str | None = ColumnChoice.like("text_column")
    encoding: str | None = ReadOptions.like("encoding")
    target: str = setting("article", "The field that Grover writes.", choices=GROVER_FIELDS)
    greedy: bool = setting(False, "Always take the likeliest token.")
    batch_size: int | None = setting(
        None, "Texts at a time, in even chunks of max_batch_size or less.", 1, MAX_BATCH_SIZE
    )
    max_batch_size: int | None = setting(
        None, "32 for up to 12 layers, 16 for up to 24, and else 3.", 1, MAX_BATCH_SIZE
    )
    use_xla: bool | None = setting(None, "Compile the loop with XLA. On for GPUs.")
    sampling: Sampling = Sampling()

    @classmethod
    def implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        if values.get("greedy"):
            if drawn := [name for name in ("top_p", "top_k", "temperature") if name in values]:
                raise InputError(f"`greedy` draws nothing, so `{drawn[0]}` has no effect. Leave one of them out.")
            return {"temperature": 0.0}
        if "samples" in values or values.get("temperature") == 0:
            return {}
        # The command draws several samples by default, as Grover's does. A predictor draws one.
        return {"samples": Sampling.declared["samples"].shown_default}

    def check(self) -> None:
        super().check()
        if self.prompt and self.metadata_fn:
            raise InputError("`prompt` is one prompt, and `metadata_fn` a file of them. Leave one of them out.")
        if not self.metadata_fn and (self.num_folds > 1 or self.text_column or self.encoding):
            raise InputError("`num_folds`, `text_column` and `encoding` are for a file of prompts. Add `metadata_fn`.")
        if self.out_fn and not (self.prompt or self.metadata_fn):
            raise InputError("`out_fn` needs `prompt` or `metadata_fn`. Add one of them.")


class PretrainingDataSettings(Settings):
    """Text and records."""

    input_file: str = setting(
        REQUIRED, "Comma-separated globs. A sentence to a line, and a blank line between documents."
    )
    output_file: str = setting(REQUIRED, "One file, or several with commas between, which are filled in turn.")
    vocab_file: Path = setting(REQUIRED, "A WordPiece vocab.txt or a tokenizer.json.")
    do_lower_case: bool = setting(True, "Lower-case the text.")
    do_whole_word_mask: bool = MaskingOptions.like("do_whole_word_mask")
    max_seq_length: int = setting(128, "The tokens of a record.", 6, 2**20)
    max_predictions_per_seq: int = setting(DEFAULT_MAX_PREDICTIONS, "The most masked tokens of a record.", 1, 2**20)
    random_seed: int = setting(12345, "Seeds the pairs, the masks and the order.")
    dupe_factor: int = setting(10, "Passes over the corpus, each with other pairs and masks.", 1, 10**6)
    masked_lm_prob: float = MaskingOptions.like("masked_lm_prob")
    short_seq_prob: float = setting(0.1, "The share of the documents that give shorter records in a pass.", 0, 1)
    encoding: str | None = ReadOptions.like("encoding")


class FeaturesSettings(Settings):
    """Text and model."""

    input_file: Path = setting(REQUIRED, "A text, or a ||| b, on each line.")
    output_file: Path = setting(REQUIRED, "JSON Lines of each token's vectors.")
    init_checkpoint: str = ModelSettings.like("init_checkpoint", default=REQUIRED)
    bert_config_file: Path | None = ModelSettings.like("bert_config_file")
    vocab_file: Path | None = ModelSettings.like("vocab_file")
    do_lower_case: bool | None = ModelSettings.like("do_lower_case")
    backbone: str | None = ModelSettings.like("backbone")
    layers: str | None = setting(None, "Layers from 0, or from the last if negative.", shown_default="-1,-2,-3,-4")
    max_seq_length: int | None = ModelSettings.like("max_seq_length", help="The most tokens in a record.")
    batch_size: int = setting(32, "Records in a batch.", 1, MAX_BATCH_SIZE)
    use_tpu: bool = DeviceSettings.like("use_tpu")
    master: str | None = DeviceSettings.like("master")
    num_tpu_cores: int | None = DeviceSettings.like("num_tpu_cores")
    use_one_hot_embeddings: bool = setting(False, "Look words up by a matrix product.")
    encoding: str | None = ReadOptions.like("encoding")

    @property
    def devices(self) -> DeviceSettings:
        return DeviceSettings(use_tpu=self.use_tpu, master=self.master, num_tpu_cores=self.num_tpu_cores)


class EmbedSettings(Settings):
    """Texts and model."""

    input_file: Path = setting(REQUIRED, "A table with a column of texts, or a text on each line.")
    output_file: Path = setting(REQUIRED, "A .npy with a row for each text, or a .jsonl with ids.")
    init_checkpoint: str = ModelSettings.like("init_checkpoint", default=REQUIRED)
    backbone: str | None = ModelSettings.like("backbone")
    max_seq_length: int | None = ModelSettings.like("max_seq_length", help="The most tokens read of a text.")
    pooling: str | None = ModelSettings.like("pooling", shown_default="mean")
    normalize_vectors: bool | None = setting(None, "Scale each vector to length 1. The model's choice unless given.")
    prompt_name: str | None = EmbeddingProcessor.Options.like("prompt_name")
    batch_size: int = setting(64, "The most texts in a batch.", 1, MAX_BATCH_SIZE)
    text_column: str | None = ColumnChoice.like("text_column")
    id_column: str | None = ColumnChoice.like("id_column")
    reading: ReadOptions = ReadOptions()

    def check(self) -> None:
        if self.output_file.suffix.lower() not in (".npy", ".jsonl"):
            raise InputError(f"`output_file={self.output_file}` must end in .npy or .jsonl.")


class SuggestSettings(Settings):
    """Texts, labels and model."""

    input_file: Path = EmbedSettings.like("input_file")
    output_file: Path = setting(
        REQUIRED, "A sheet to fill, as .csv or .xlsx; or tasks for Label Studio, as .json, or for doccano, as .jsonl."
    )
    rows: int = setting(100, "How many to suggest.", 1, 5000)
    labelled_file: str | None = setting(None, "Comma-separated files of the rows that are labelled so far.")
    labels_file: Path | None = setting(None, "The labels, whose names give suggestions before any row is labelled.")
    init_checkpoint: str | None = setting(None, "A trained run, or a model for vectors. The recipe's unless given.")
    task_name: str | None = setting(None, "What the labels are for. The trained run's task, or else classify.")
    backbone: str | None = ModelSettings.like("backbone")
    seed: int = setting(0, "Another gives other rows that are as good.", 0, 2**32 - 1)
    text_column: str | None = ColumnChoice.like("text_column")
    id_column: str | None = ColumnChoice.like("id_column")
    label_column: str | None = setting(None, "The column of labels, in whichever files have one.")
    unmarked_rows: str | None = TableOptions.like("unmarked_rows")
    reading: ReadOptions = ReadOptions()

    def check(self) -> None:
        if self.output_file.suffix.lower() not in (".csv", ".xlsx", ".json", ".jsonl"):
            raise InputError(f"`output_file={self.output_file}` must end in .csv, .xlsx, .json or .jsonl.")
        if self.unmarked_rows and not self.labelled_file:
            raise InputError("`unmarked_rows` is for `labelled_file`. Add that, or leave it out.")


class ToHdf5Settings(Settings):
    """Files."""

    tf_input_dir: str = setting(REQUIRED, _RECORDS_HELP)
    hdf5_output_dir: Path = setting(REQUIRED, "The file to write, or for several the folder.")
    num_workers: int | None = RecordsSettings.like("num_workers")


class ToRecordsSettings(Settings):
    """Files."""

    hdf5_input_dir: str = setting(REQUIRED, "An HDF5 file, a folder of them, or comma-separated globs.")
    tf_output_dir: Path = setting(REQUIRED, "The file to write, or for several the folder.")
    num_workers: int | None = RecordsSettings.like("num_workers")


class ShowRecordsSettings(Settings):
    """Records."""

    input_file: str = setting(REQUIRED, _RECORDS_HELP)
    vocab_file: Path | None = setting(None, "With a vocabulary, ids are shown as tokens.")
    init_checkpoint: str | None = setting(None, _VOCABULARY_HELP)
    rows: int = setting(3, "The first rows to show.", 0, 10_000)


class ReportSettings(Settings):
    """Comparison."""

    metric: str | None = setting(None, "The metric to test. The task's main one unless given.")
    output_dir: Path | None = setting(None, "Also write comparison.html and comparison.json here.")
    runs: tuple[str, ...] = ()

    def check(self) -> None:
        if not self.runs:
            raise InputError("Name the runs to compare: bertune report RUN RUN...")
