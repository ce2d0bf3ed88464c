"""`bertune export`. A whole model has a `bertune.json`, and so serves as an `--init_checkpoint` or a `Predictor`."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import tensorflow as tf

from bertune import storage
from bertune.backbones import TransformersHead
from bertune.backbones.pretrained import EXPORT_FILE, ONNX_FILE
from bertune.data.features import INPUT_STARTS, TEXT_FEATURES, Feature
from bertune.errors import InputError, RunError, listing
from bertune.estimator.engine.model_graph import ModelGraph
from bertune.estimator.engine.saved_model_writer import DEFAULT_SIGNATURE, Signature, write_saved_model
from bertune.exporting import dev_check
from bertune.exporting.original_checks import refuse_other_answers
from bertune.exporting.peft_folder import write_peft_folder
from bertune.exporting.text_inputs import takes_raw_text, text_signature
from bertune.exporting.transformers_folder import write_transformers_folder
from bertune.modeling.compute import Runtime
from bertune.modeling.ops import TASK_SCOPE, outside_task_scope
from bertune.modeling.weight_loading import read_weights
from bertune.pipeline.model_fn import load_graph
from bertune.pipeline.progress import Progress
from bertune.processors import Split
from bertune.processors.multitask.members import Member
from bertune.processors.registry import is_dotted_path
from bertune.processors.text_encoder import LENGTH_SETTINGS
from bertune.reports.results import task_folder
from bertune.runs import calibrating
from bertune.runs.resolve import open_model
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_settings import ModelSettings
from bertune.runs.saved_run import SavedRun, write_run
from bertune.runs.sentence_models import write_text_settings
from bertune.runs.tool_settings import ExportSettings
from bertune.serving.predictor import Predictor
from bertune.serving.tensorflow_runner import TensorFlowRunner
from bertune.storage.checkpoint_files import EXTRA_ASSETS

_KEPT_FLAGS = ("task_name", "do_lower_case", *LENGTH_SETTINGS)

_TEXT_INPUTS = ("input_ids", "input_mask", "segment_ids")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Model:
    """`facts` are what gives the outputs their meaning. `only` is the task taken out of a mixture."""

    task: ResolvedRun
    only: str | None
    facts: dict[str, Any]
    run: SavedRun
    checkpoint: Path | None

    @property
    def members(self) -> Sequence[Member]:
        return self.task.tasks.members

    def weights(self, merges: bool = True) -> dict[str, Any]:
        assert self.task.model.origin.pretrained is not None
        weights = read_weights(self.task.model.origin.pretrained, self.task.model.backbone, merges)
        own = tuple(f"{TASK_SCOPE}/{member.name}/" for member in self.members)
        kept = {name: x for name, x in weights.items() if name.startswith(own) or not name.startswith(f"{TASK_SCOPE}/")}
        return {outside_task_scope(name) if self.only else name: value for name, value in kept.items()}

    def write_facts(self, folder: Path, kind: str, **changes: Any) -> None:
        write_run(folder, {**self.facts, **changes, "export": kind}, EXPORT_FILE)
        for member in self.members:
            member.write_files(own := task_folder(folder, None if self.only else member.scope))
            if stored := calibrating.stored_calibration(self.run.folder, member, self.checkpoint):
                storage.write_json(own / calibrating.FILE_NAME, stored)
            for key in ("labels", "tags"):
                if labels := member.describe().get(key):
                    path = folder / (f"{key}.json" if self.only else member.key(f"{key}.json"))
                    storage.write_json(path, labels)
                    storage.write_lines(path.with_suffix(".txt"), [" ".join(label.splitlines()) for label in labels])


def export(settings: ExportSettings, _: Progress) -> None:
    run, target = SavedRun.read(storage.fetch(settings.output_dir)), storage.fetch(settings.export_dir)
    if run is None:
        raise InputError(f"{settings.output_dir}: holds no trained run. Give the `output_dir` of one, or of one trial.")
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{target}: is not empty, and is left as it is. Give a new `export_dir`.")
    checkpoint = run.checkpoint(settings.use_best_checkpoint)
    task = open_model(ModelSettings(str(checkpoint), backbone=settings.backbone), settings.task_name)
    model = _view(task, run, checkpoint)
    if settings.format != "onnx" and any(member.task.feature_columns for member in model.members):
        raise InputError(
            f"`format={settings.format}` holds only the network, and this model reads other columns too. "
            "Use `format=onnx`, or serve the run itself."
        )
    if settings.format == "tf1":
        refuse_other_answers(task.model, _only_member(model, "A checkpoint for the original's code"))
    runner = TensorFlowRunner(task)
    if not runner.gives_numbers():
        raise InputError(
            f"{checkpoint}: its outputs are NaN, since training diverged. Train with a lower learning rate."
        )
    try:
        with storage.atomic_folder(target) as folder:
            if settings.format == "onnx":
                _onnx(model, folder, settings, Predictor(task, runner=runner))
            else:
                # It holds a copy of the weights.
                del runner
                _WRITERS[settings.format](model, folder)
    except (tf.errors.OpError, safetensors.SafetensorError) as error:
        reason = " ".join(str(getattr(error, "message", error)).split()).partition(" [Op:")[0].rpartition("; ")[2]
        raise RunError(
            f"{target}: cannot be written ({reason[-200:]}). Make room on the disk, and export again."
        ) from error
    _log.info("Exported %s to %s.", checkpoint, target)


def _view(task: ResolvedRun, run: SavedRun, checkpoint: Path | None) -> _Model:
    all_flags = task.settings.by_flag()
    flags = {name: all_flags[name] for name in _KEPT_FLAGS}
    tasks = [member.name for member in task.tasks.members]
    only = task.tasks.only.scope if task.tasks.only else None
    described, notes = task.tasks.describe(), _without_data(task.tasks.notes())
    if only:
        described, notes = described["tasks"][only], notes["task_notes"][only]
        flags["task_name"] = notes.pop("task_name")
    elif len(tasks) > 1:
        notes = {"task_order": tasks, "task_notes": {name: notes["task_notes"][name] for name in tasks}}
    model = run.model
    # Embedding with another task's model changes its pooling.
    model = {**model, "config": {**model["config"], "pooling": task.model.config.pooling}}
    return _Model(task, only, {"settings": flags, "task": described, "notes": notes, "model": model}, run, checkpoint)


def _without_data(notes: Mapping[str, Any]) -> dict[str, Any]:
    """Which rows were held out, and of what file, is no business of those who are given the model."""
    return {
        name: None if name == "held_out" else _without_data(x) if isinstance(x, dict) else x
        for name, x in notes.items()
    }


def _checkpoint(model: _Model, folder: Path) -> None:
    weights, name = model.weights(), model.task.model.backbone.checkpoint_name
    changes = {}
    (member,) = model.members
    if head := member.task.transformers_head():
        weights, changes = _on_labels_scale(weights, head), _facts_on_labels_scale(model, head)
    tf.raw_ops.SaveV2(
        prefix=str(folder / f"{name}.ckpt"),
        tensor_names=list(weights),
        shape_and_slices=[""] * len(weights),
        tensors=list(weights.values()),
    )
    model.task.model.save_beside_checkpoints(folder)
    model.write_facts(folder, "tf1", **changes)


def _traced(model: _Model, text: Sequence[str], runtime: Runtime, more: Sequence[Feature] = ()) -> ModelGraph:
    """For padded rows of any number and width."""
    specs = dict.fromkeys(text, tf.TensorSpec([None, None], tf.int32))
    for x in (*more, *model.task.tasks.create_head().input_features):
        specs[x.name] = tf.TensorSpec([None, None] if x.per_token else [None, *x.shape], x.dtype)
    return load_graph(model.task, specs, runtime)


def _outputs(graph: ModelGraph, member: Member) -> dict[str, Any]:
    outputs = member.own(graph.spec.predictions)
    return {name: x for name, x in outputs.items() if name not in ("loss", "loss_weight", "is_real_example")}


def _onnx(model: _Model, folder: Path, settings: ExportSettings, original: Predictor) -> None:
    try:
        from bertune.exporting import int8, onnx_graph
    except ImportError as error:
        raise InputError(f"`format=onnx` needs {error.name}. In bertune's folder, run: pip install '.[onnx]'") from None
    member, path = _only_member(model, "An ONNX export"), folder / ONNX_FILE
    examples = dev_check.dev_examples(settings, model.run, model.task)
    starts = INPUT_STARTS[: member.task.inputs_per_record(Split.TEST) - 1]
    graph = _traced(model, _TEXT_INPUTS, Runtime.ONNX, starts)
    shared = {name: graph.features[name] for name in (*_TEXT_INPUTS, *(x.name for x in starts))}
    onnx_graph.write_graph(graph, shared | member.own(graph.features), _outputs(graph, member), path)
    features = (*TEXT_FEATURES, *starts, *member.create_head().input_features)
    facts: dict[str, Any] = {"features": list(map(vars, features)), "quantize": settings.quantize}
    if settings.quantize:
        batches = dev_check.batches_for_ranges(member.task, model.task.model.encoder, examples, features)
        int8.quantize(path, batches)
        facts["has_fixed_ranges"] = bool(batches)
    model.task.model.save_beside_checkpoints(folder)
    model.write_facts(folder, "onnx", onnx=facts)
    own_task = member.task_name if is_dotted_path(member.task_name) else None
    exported = Predictor.load(folder, own_task, backbone=settings.backbone)
    scores = dev_check.check_loss(settings, original, exported, member.task, examples)
    model.write_facts(folder, "onnx", onnx=facts | {"dev": scores})


def _only_member(model: _Model, holder: str) -> Member:
    if (only := model.task.tasks.only) is None:
        names = listing(member.name for member in model.members)
        raise InputError(f"{holder} has one head. Choose with `task_name`: {names}.")
    return only


def _saved_model(model: _Model, folder: Path) -> None:
    if len(counts := {member.task.inputs_per_record(Split.TEST) for member in model.members}) > 1:
        raise InputError("These tasks take different numbers of inputs. Export each of them, by `task_name`.")
    suffixes = ("", "2")[: max(counts)]
    text = [name + suffix for suffix in suffixes for name in _TEXT_INPUTS]
    graph, signatures = _traced(model, text, Runtime.ANY), dict[str, Signature]()
    for member in model.members:
        outputs = _outputs(graph, member)
        with graph.graph.as_default():
            outputs = member.task.served_outputs(outputs)
        signature = ({name: graph.features[name] for name in text} | member.own(graph.features), outputs)
        signatures.setdefault(DEFAULT_SIGNATURE, signature)
        signatures[member.scope or DEFAULT_SIGNATURE] = signature
    if model.only:
        graph.variables = {outside_task_scope(name): variable for name, variable in graph.variables.items()}
    only, encoder, from_text = model.task.tasks.only, model.task.model.encoder, None
    if only and "text" not in signatures and takes_raw_text(only.task, encoder):
        from_text = functools.partial(text_signature, encoder, only.task.input_fields())
    write_saved_model(graph, signatures, folder, from_text)
    model.task.model.save_beside_checkpoints(folder / EXTRA_ASSETS)
    model.write_facts(folder / EXTRA_ASSETS, "saved_model")


def _transformers(model: _Model, folder: Path) -> None:
    head = _transformers_head(model)
    write_transformers_folder(model.task.model, _on_labels_scale(model.weights(), head), head, folder)
    write_text_settings(folder, model.facts["notes"])
    model.write_facts(folder, "hf", **_facts_on_labels_scale(model, head))


def _adapters(model: _Model, folder: Path) -> None:
    if not model.run.settings["lora_rank"]:
        raise InputError(f"{model.run.folder} was trained without `lora_rank`, and has no adapters. Use `format=hf`.")
    head = _transformers_head(model)
    weights = _on_labels_scale(model.weights(merges=False), head)
    write_peft_folder(model.task.model, weights, head, model.run.settings, folder)


def _transformers_head(model: _Model) -> TransformersHead:
    if (head := _only_member(model, "A Hugging Face model").task.transformers_head()) is None:
        raise InputError("Transformers has no class for this model's head. Use another `format`.")
    if model.task.model.encoder.pooled_windows:
        raise InputError(
            "Transformers' classifiers read the first token of one window, and this model pools several. "
            "Use another `format`, or train with `pooling=cls` and without `pooled_windows`."
        )
    return head


def _on_labels_scale(weights: dict[str, Any], head: TransformersHead) -> dict[str, Any]:
    """Other programs give a regression head's output as it is."""
    if head.problem_type != "regression":
        return weights
    bias = weights["output_bias"] * head.scale + head.offset
    return weights | {"output_weights": weights["output_weights"] * head.scale, "output_bias": bias}


def _facts_on_labels_scale(model: _Model, head: TransformersHead) -> dict[str, Any]:
    """Those that change with `_on_labels_scale`."""
    if head.problem_type != "regression":
        return {}
    return {
        "task": {**model.facts["task"], "offset": 0.0, "scale": 1.0},
        "settings": {**model.facts["settings"], "task_name": "regress"},
    }


_WRITERS = {"saved_model": _saved_model, "hf": _transformers, "tf1": _checkpoint, "peft": _adapters}
