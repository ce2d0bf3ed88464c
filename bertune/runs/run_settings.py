"""A run's settings. A task's own are declared with the task."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bertune import storage, tpu_runtime
from bertune.backbones.config import POOLINGS
from bertune.backbones.pretrained import is_onnx_export
from bertune.errors import InputError
from bertune.processors import registry
from bertune.processors.holdout import HoldoutOptions
from bertune.processors.inputs import Split, TaskInputs, TaskOptions
from bertune.processors.multitask.mixture import MixtureOptions
from bertune.processors.multitask.student import StudentOptions
from bertune.processors.task import DEFAULT_MAX_SEQ_LENGTH
from bertune.runs.recipe import Choice
from bertune.settings import MAX_SEED, REQUIRED, Setting, Settings, as_json, setting

AUTO_PRECISION = "auto"
AUTO_RECIPE, NO_RECIPE = "auto", "none"
MAX_BATCH_SIZE = 2**16
PREDICTING_OPTIONS = ("select_passages", "stack_vectors", "predictions_file", "probability_columns")
_MAX_STEPS = 10**9


class ModelSettings(Settings):
    """Model."""

    init_checkpoint: str | None = setting(
        None,
        "A TF1 checkpoint prefix, a bertune run or export, a Hugging Face folder, or a model id[@revision].",
        common=True,
    )
    bert_config_file: Path | None = setting(
        None, "The model's config. Found beside the checkpoint unless given.", aliases=["config_file"]
    )
    vocab_file: Path | None = setting(
        None, "vocab.txt, tokenizer.json, vocab.json, encoder.json or a SentencePiece .model. Found unless given."
    )
    do_lower_case: bool | None = setting(
        None, "Lower-case the text and strip accents. Follows the checkpoint unless given.", shown_default=True
    )
    max_seq_length: int | None = setting(
        None,
        "The most tokens in a record. squad has 384, openqa 300 and rank 512, and a trained model its own.",
        minimum=5,
        shapes="records",
        shown_default=DEFAULT_MAX_SEQ_LENGTH,
        common=True,
    )
    sliding_windows: bool | None = setting(
        None, "Read a long text in overlapping windows, and do not truncate it. Always so for tags.", shapes="records"
    )
    doc_stride: int | None = setting(
        None, "Tokens between windows' starts: half a window, 128 for questions, a whole for rank.", 1, shapes="records"
    )
    backbone: str | None = setting(None, "Your own family of models, as my_module:MyBackbone.")
    truncation: str | None = setting(
        None,
        "What is kept of a text that is too long: its start, its end, or half of each.",
        choices=("head", "tail", "both"),
        shapes="records",
        before="head",
        shown_default="head",
    )
    pooled_windows: int | None = setting(
        None, "Read up to this many windows of a long text together, so that one can decide.", 2, 64, shapes="records"
    )
    dropout: float | None = setting(None, "The rate of all dropout. The config's unless given.", 0, 0.9)
    pooling: str | None = setting(
        None,
        "A text's vector is its first token's, or the mean of all. A trained model keeps its own.",
        choices=POOLINGS,
        shown_default="cls",
    )


class BatchSettings(Settings):
    """Records and batches."""

    train_batch_size: int = setting(
        32, "Records in a training step.", 1, MAX_BATCH_SIZE, shapes="training", common=True
    )
    eval_batch_size: int = setting(8, "Records in an evaluation batch. It changes only the speed.", 1, MAX_BATCH_SIZE)
    predict_batch_size: int = setting(8, "Records in a prediction batch.", 1, MAX_BATCH_SIZE)
    gradient_accumulation_steps: int = setting(
        1, "Split each replica's share of a step into this many parts, to save memory.", 1, MAX_BATCH_SIZE
    )
    packing: bool = setting(True, "Lay a batch's records end to end, unpadded. Loss and gradient stay the same.")
    data_converted: bool = setting(True, "Reuse cached records that were made from the same examples and settings.")
    write_padded_records: bool = setting(False, "Also write the original's train.tf_record and the like.")
    records_dir: Path | None = setting(None, "Read the records that `bertune records` wrote here, and no other file.")


class TrainingSettings(Settings):
    """Training."""

    learning_rate: float = setting(5e-5, "The peak learning rate.", 0, shapes="training", common=True)
    num_train_epochs: float = setting(
        3.0, "Passes over the training set, cut to whole steps.", 0, _MAX_STEPS, common=True
    )
    num_train_steps: int | None = setting(None, "The step to stop at. It outranks num_train_epochs.", 1, _MAX_STEPS)
    warmup_proportion: float = setting(0.1, "The share of the steps in which the rate rises.", 0, 1, shapes="training")
    num_warmup_steps: int | None = setting(
        None, "The same as a count, which outranks the share.", 0, _MAX_STEPS, shapes="training"
    )
    optimizer: str = setting(
        "adam", "The original's Adam, or Grover's Adafactor.", choices=("adam", "adafactor"), shapes="training"
    )
    weight_decay_rate: float = setting(0.01, "Decay of all but biases and layer norms.", 0, 1, shapes="training")
    lr_decay: float | None = setting(
        None, "Each layer's rate is this times that of the one above. Off unless above 0.", maximum=1, shapes="training"
    )
    decay_type: str = setting(
        "polynomial",
        "The rate falls in a line to 0, or exponentially.",
        choices=("polynomial", "exp"),
        shapes="training",
    )
    decay_steps: int = setting(1000, "With exp: the steps in which the rate falls by decay_rate.", 1, shapes="training")
    decay_rate: float = setting(0.99, "With exp: the factor.", 0, 1, shapes="training")
    staircase: bool = setting(True, "With exp: fall once every decay_steps, and not smoothly.", shapes="training")
    seed: int = setting(12345, "Seeds the shuffles, the new weights and dropout.", 0, MAX_SEED, shapes="training")
    data_seed: int | None = setting(None, "Seeds held-out rows and sampled negatives. seed unless given.", 0, MAX_SEED)
    save_checkpoints_steps: int = setting(1000, "Steps between checkpoints. The last step is always saved.", 1)
    keep_checkpoint_max: int = setting(5, "Checkpoints to keep, besides the best. 0 keeps all.", 0)
    log_every_n_steps: int = setting(10, "Steps between lines of train_log.jsonl, and between summaries.", 1)
    head_init: str = setting(
        "random",
        "A new head starts at random, or from a linear fit on the frozen model's vectors.",
        choices=("random", "linear"),
        shapes="training",
    )
    lora_rank: int | None = setting(
        None, "Train only adapters of this rank, and the head. The rate is then 2.5e-4.", 1, 1024, shapes="training"
    )
    freeze_layers: int | None = setting(
        None, "Train neither the embeddings nor this many first layers.", 0, 1000, shapes="training"
    )

    @property
    def seed_of_data(self) -> int:
        return self.seed if self.data_seed is None else self.data_seed

    def check(self) -> None:
        for name in ("decay_steps", "decay_rate", "staircase"):
            if self.decay_type != "exp" and getattr(self, name) != self.declared[name].default:
                raise InputError(f"`{name}` has an effect only with `decay_type=exp`. Add that, or leave it out.")


class EvaluationSettings(Settings):
    """Evaluating while training."""

    throttle_secs: int = setting(600, "Evaluate at a checkpoint only this long after the last evaluation began.", 0)
    eval_every_n_steps: int | None = setting(None, "Save and evaluate at every multiple of this instead.", 1)
    early_stopping_patience: int | None = setting(
        None, "Stop after this many evaluations in a row that do not beat the best. A tie does not.", 1
    )
    best_metric: str | None = setting(
        None, "Picks the best checkpoint: loss, or a metric. The task's first unless given."
    )
    use_best_checkpoint: bool | None = setting(
        None, "Evaluate and predict with the best checkpoint, in later commands too. On with early stopping."
    )
    explain_errors: bool = setting(True, "Find the words that moved the report's errors. It is about one more pass.")


class ConfidenceSettings(Settings):
    """Confidence in predicting."""

    calibrate: bool = setting(False, "Correct the probabilities by the temperature that was fitted on dev.")
    min_precision: float | None = setting(
        None, "Calibrate, and give a label only where its class has this precision on new rows.", 0, 1
    )
    pooled_precision: bool = setting(False, "Hold min_precision over all answers together, as measured on dev.")

    def check(self) -> None:
        if self.pooled_precision and self.min_precision is None:
            raise InputError("`pooled_precision` says how `min_precision` is held. Add that, or leave it out.")

    @property
    def is_asked(self) -> bool:
        return self.calibrate or self.min_precision is not None


class TrialSettings(Settings):
    """Trials."""

    num_trials: int | None = setting(None, "Repeat the run with seeds counting up, in trial_1/ and so on.", 1, 1000)
    n_writes_test: int | None = setting(None, "Only this many first trials predict. All unless given.", 1)
    n_writes_distill: int | None = setting(None, "Only this many write outputs for students.", 1, shown_default=1)
    num_folds: int | None = setting(None, "Cross-validate: hold out each of this many parts in turn.", 2, 100)

    def check(self) -> None:
        if self.num_folds and self.num_trials:
            raise InputError("`num_folds` and `num_trials` each repeat the run. Leave one of them out.")
        if (self.n_writes_test or self.n_writes_distill) and not self.num_trials:
            raise InputError(
                "`n_writes_test` and `n_writes_distill` count trials. Add `num_trials`, or leave them out."
            )


class DeviceSettings(Settings):
    """Devices."""

    use_tpu: bool = setting(
        False, "Run on a TPU. Without it the TPU's flags have no effect, as in the original.", common=True
    )
    tpu_name: str | None = setting(None, "A pod's name. Leave it out, or give local, for the chips of this TPU VM.")
    tpu_zone: str | None = setting(None, "The pod's zone.")
    gcp_project: str | None = setting(None, "The pod's project.")
    master: str | None = setting(None, "A TPU's grpc:// address, in the place of its name.")
    num_tpu_cores: int | None = setting(None, "The TPU's cores. If given, it is checked.", 1, shown_default=8)
    iterations_per_loop: int = setting(1000, "With XLA: the most steps that the device takes in one call.", 1)
    num_cpu_replicas: int | None = setting(None, "Try several replicas on the CPU. It is no faster.", 1, 64)
    use_xla: bool | None = setting(
        None, "Compile each step with XLA. On for GPUs and TPUs. Off, a GPU compiles nothing."
    )
    precision: str = setting(
        AUTO_PRECISION,
        "The type that the layers compute in. For a new run, auto is the fastest that the device has.",
        choices=(AUTO_PRECISION, "float32", "bfloat16", "float16"),
    )
    gradient_checkpointing: bool = setting(False, "Compute each layer again in the backward pass, to save memory.")
    job_role: str | None = setting(
        None, "Split the run between two jobs. Told from TF_CONFIG unless given.", choices=("trainer", "evaluator")
    )

    @property
    def tpu_address(self) -> str:
        return self.master or self.tpu_name or tpu_runtime.LOCAL

    def check(self) -> None:
        if self.master and not (self.use_tpu and self.master.startswith("grpc://") and not self.tpu_name):
            raise InputError("`master` is a TPU's grpc:// address. Give it with `use_tpu`, and without `tpu_name`.")
        if self.use_tpu and (self.use_xla is False or self.num_cpu_replicas or self.precision == "float16"):
            raise InputError(
                "`use_tpu` does not go with `use_xla=False`, `num_cpu_replicas` or float16. Leave that out."
            )


@dataclass(frozen=True)
class NamedTask:
    """One task of a mixture, with the flags that are its own."""

    name: str
    task_name: str
    inputs: TaskInputs


class RunSettings(Settings):
    """What to do."""

    output_dir: Path = setting(
        REQUIRED, "The folder for checkpoints and results. A run that is there is resumed.", common=True
    )
    task_name: str | None = setting(
        None, "A task in any letter case, your own as my_module:MyTask, or several: a,b,c.", common=True
    )
    do_train: bool = setting(False, "Train.", common=True)
    do_eval: bool = setting(False, "Score the dev set.", common=True)
    do_predict: bool = setting(False, "Predict the test set.", common=True)
    write_distill_outputs: bool = setting(False, "Write the outputs on the training set, for a student to learn from.")
    cache_dir: Path | None = setting(None, "The cached records, which runs may share. output_dir/records unless given.")
    tasks_file: Path | None = setting(None, "A JSON object from each task's name to its own task_name and data flags.")
    recipe: str | None = setting(
        None,
        "Choose the model and the settings from the data; a given flag wins. auto for classify, multilabel, regress, "
        "tagging and joint. Other tasks have none, and a run that resumes has its own.",
        choices=(AUTO_RECIPE, NO_RECIPE),
        common=True,
    )
    time_budget: float | None = setting(
        None,
        "The seconds in which to end. The recipe fits the model, the length and the passes into them.",
        minimum=0,
        common=True,
    )
    inputs: TaskInputs = TaskInputs()
    model: ModelSettings = ModelSettings()
    batches: BatchSettings = BatchSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    confidence: ConfidenceSettings = ConfidenceSettings()
    trials: TrialSettings = TrialSettings()
    devices: DeviceSettings = DeviceSettings()
    # What `tasks_file` holds.
    tasks: tuple[NamedTask, ...] = ()
    # The flags that were given, even if with their default, and what the recipe chose for others.
    given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False)
    choices: tuple[Choice, ...] = ()
    # In a trial of a search, where the run is moved if it is the best.
    kept_as: Path | None = None

    def given_values(self) -> dict[str, Any]:
        defaults = {declared.name: declared.default for declared in self.all_declared()}
        values = self.by_flag().items()
        return {name: x for name, x in values if x is not None and (name in self.given or x != defaults.get(name))}

    def with_flags(self, values: Mapping[str, Any]) -> "RunSettings":
        """A copy with other values, by their flags' names. A name that no group declares is a task's option."""
        own = {declared.name for declared in self.all_declared()}
        options = TaskOptions(**vars(self.inputs.options) | {name: x for name, x in values.items() if name not in own})
        changed = self.changed(values)
        return dataclasses.replace(changed, inputs=dataclasses.replace(changed.inputs, options=options))

    def may_choose_on_dev(self) -> bool:
        """Whether dev may choose a threshold or a checkpoint unasked. A fold and a test set must stay unseen."""
        is_test_set = self.inputs.dev_file is not None and self.inputs.dev_file == self.inputs.predict_from_file
        return self.do_train and not (self.inputs.options.dev_fold or is_test_set)

    def names_onnx(self) -> bool:
        return is_onnx_export(self.model.init_checkpoint or self.output_dir)

    def splits(self) -> list[Split]:
        wanted = {Split.TRAIN: self.do_train, Split.DEV: self.do_eval, Split.TEST: self.do_predict}
        return [split for split, is_wanted in wanted.items() if is_wanted]

    def input_paths(self) -> list[Path]:
        """The files and folders that flags name, but for the checkpoint and `output_dir`."""
        inputs = [self.inputs, *(task.inputs for task in self.tasks)]
        groups = (*inputs, *(own.options for own in inputs), self.model, self.batches)
        paths = [value for group in groups for value in vars(group).values() if isinstance(value, Path)]
        paths += [path for own in inputs for path in own.more_train_files()]
        return [*paths, self.tasks_file] if self.tasks_file else paths

    def by_flag(self) -> dict[str, Any]:
        left_out = dict.fromkeys(option.name for option in task_options())
        given = {name: as_json(value) for name, value in vars(self.inputs.options).items()}
        return super().by_flag() | left_out | given

    def binding(self) -> dict[str, Any]:
        """The settings that decide the weights at any step, with the data, the task and the model."""
        values = self.by_flag()
        # Stored runs keep this one option of a task here, and not with the task's others.
        names = ["class_weights", *(declared.name for declared in self.all_declared() if declared.shapes)]
        return {name: values[name] for name in names}

    def check(self) -> None:
        if not self.splits() and not self.write_distill_outputs:
            raise InputError("Pass at least one of `do_train`, `do_eval` and `do_predict`.")
        self._check_task_names()
        for group in self.groups():
            getattr(self, group).check()
        files = [name for name in self.inputs.declared if getattr(self.inputs, name)]
        if self.batches.records_dir and files:
            raise InputError(f"`records_dir` is read instead of `{files[0]}`. Leave one of them out.")
        if self.batches.records_dir and self.write_distill_outputs:
            raise InputError("`write_distill_outputs` reads the texts. Give their files instead of `records_dir`.")
        if self.batches.records_dir and self.recipe == AUTO_RECIPE and self.do_train:
            raise InputError("`recipe` looks at the texts. Give their files instead of `records_dir`.")
        if self.time_budget is not None:
            self._check_time_budget()
        if self.trials.num_folds:
            self._check_folds()
        for name in ("eval_every_n_steps", "early_stopping_patience", "use_best_checkpoint"):
            if self.do_train and not (self.do_eval or self.trials.num_folds) and getattr(self.evaluation, name):
                raise InputError(f"`{name}` needs evaluations while training. Add `do_eval`.")
        if self.confidence.is_asked and (not self.do_predict or (self.do_train and not self.do_eval)):
            raise InputError("`calibrate` and `min_precision` need `do_predict`, and in training `do_eval`. Add those.")
        options = self.inputs.options
        if options.predictions_file and (self.trials.num_trials or self.tasks or "," in (self.task_name or "")):
            raise InputError(
                "`predictions_file` holds the answers of one task and one trial. Predict with one of them."
            )
        for name in PREDICTING_OPTIONS:
            if getattr(options, name) and not self.do_predict:
                raise InputError(f"`{name}` has an effect only in predicting. Add `do_predict`.")

    def _check_time_budget(self) -> None:
        if not self.do_train:
            raise InputError("`time_budget` limits training. Add `do_train`, or leave it out.")
        if self.recipe == NO_RECIPE or self.batches.records_dir:
            raise InputError(
                "`time_budget` needs the recipe, and so goes with neither `recipe=none` nor `records_dir`."
            )

    def _check_folds(self) -> None:
        others = ("dev_file", "dev_fraction", "dev_fold", "records_dir", "do_predict", "write_distill_outputs")
        if not self.do_train or any(map(self.by_flag().get, others)):
            raise InputError(f"`num_folds` takes `do_train`, and none of {', '.join(f'`{x}`' for x in others)}.")

    def _check_task_names(self) -> None:
        """A misspelt task is refused before any model is fetched. A trained mixture's tasks may have any name."""
        may_be_trained = (
            self.model.init_checkpoint or "://" in storage.shown(self.output_dir) or self.output_dir.exists()
        )
        named = (self.task_name or "").split(",") if self.do_train or not may_be_trained else []
        for name in [task.task_name for task in self.tasks] or named:
            if name.strip() and not registry.is_dotted_path(name):
                registry.registered_class(name.strip())


def task_options(own_tasks: Sequence[str] = ()) -> list[Setting]:
    """The options of all registered tasks and of `own_tasks`. Two tasks may declare one name, each in its own way."""
    classes = [registry.task_class(name) for name in (*registry.task_names(), *own_tasks)]
    groups = [getattr(cls, "Options", Settings) for cls in classes]
    groups = [HoldoutOptions, MixtureOptions, StudentOptions, *groups]
    found = (option for group in groups for option in group.declared.values())
    # A task inherits the very declarations of its base class.
    return list({id(option): option for option in found}.values())
