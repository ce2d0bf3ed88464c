"""What a run's command will write into its folder, so that the names can be claimed before any work."""

import contextlib
from pathlib import Path

from bertune import storage
from bertune.errors import InputError
from bertune.runs import run_folder
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.tokenizer_source import VOCAB_FILE
from bertune.storage.scratch import scratch_folder


def written_names(task: ResolvedRun) -> list[str]:
    settings, names = task.settings, [run_folder.RUN_FILE]
    if settings.do_train:
        names += run_folder.TRAINING
        if any(member.task.feature_columns for member in task.tasks.members):
            names += run_folder.TABLE_MODELS
    if settings.do_eval:
        names += run_folder.RESULTS
    if settings.do_predict:
        names += run_folder.PREDICTIONS
    if settings.write_distill_outputs:
        names += run_folder.LESSONS
    if settings.batches.write_padded_records:
        padded = [member.task.padded_file_name(split) for member in task.tasks.members for split in settings.splits()]
        names += [*padded, *(str(Path(name).with_suffix(".info")) for name in padded)]
    return names


def model_files_to_write(task: ResolvedRun) -> dict[str, Path]:
    """Name -> source. The folder may have the model's own config and vocabulary already, which then stay."""
    folder, config = task.settings.output_dir, task.model.config
    draft = storage.temporary_name(scratch_folder() / "model")
    task.model.save_beside_checkpoints(draft)

    def is_there(source: Path) -> bool:
        if not (target := folder / source.name).is_file():
            return False
        if source.name != task.model.backbone.config_name:
            return target.read_bytes() == source.read_bytes()
        with contextlib.suppress(InputError, TypeError, ValueError):
            found = type(config).from_dict({"backbone": config.backbone, **storage.read_json_object(target)})
            return found.to_dict() == config.to_dict()
        return False

    if not (draft / VOCAB_FILE).exists() and (folder / VOCAB_FILE).exists():
        raise InputError(f"{folder / VOCAB_FILE}: would be taken for this model's. Move it out of the way.")
    return {source.name: source for source in sorted(draft.iterdir()) if not is_there(source)}
