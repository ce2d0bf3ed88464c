"""`bertune inspect`: reads a task's files as a run would, with no model, and shows what it found."""

from collections.abc import Iterator

from bertune import storage
from bertune.backbones.backbone import BERT_TOKENS
from bertune.processors import Split
from bertune.reports.preview import preview
from bertune.runs.run_settings import RunSettings
from bertune.runs.task_setup import ReadyTask, set_up_task
from bertune.runs.tool_settings import InspectSettings
from bertune.storage.scratch import scratch_folder


def set_up_without_model(run: RunSettings) -> ReadyTask:
    """Reading needs no weights and no real vocabulary, and setting a task up asks for a model all the same."""
    folder = storage.temporary_name(scratch_folder() / "no-model")
    storage.write_lines(folder / "vocab.txt", list(BERT_TOKENS[:4]))
    storage.write_json(folder / "config.json", {"vocab_size": 4})
    return set_up_task(run.with_flags({"output_dir": folder, "do_lower_case": False}))


def inspect_files(settings: InspectSettings) -> Iterator[str]:
    run = settings.run
    named = [split for split in Split if run.inputs.given_file(split)]
    tasks = (set_up_task if run.model.init_checkpoint else set_up_without_model)(run).tasks
    for member in tasks.members:
        for split in sorted({*run.splits(), *named}, key=list(Split).index):
            samples = (member.task.report_sample(member.load_example(row)) for row in member.read_rows(split))
            yield from preview(f"{member.name or ''} {split.title}".strip(), samples, settings.rows)
