"""`bertune inspect`: reads a task's files as a run would, with no model, and shows what it found."""

from collections.abc import Iterator

from bertune.commands.settings.run_commands import InspectSettings
from bertune.processors import Split
from bertune.processors.columns.showing import as_read
from bertune.reports.preview import preview
from bertune.runs.resolve import resolve_model, resolve_without_model


def inspect_files(settings: InspectSettings) -> Iterator[str]:
    run = settings.run
    named = [split for split in Split if run.inputs.given_file(split)]
    tasks = (resolve_model if run.model.init_checkpoint else resolve_without_model)(run).tasks
    for member in tasks.members:
        for split in sorted({*run.splits(), *named}, key=list(Split).index):
            samples = (member.task.report_sample(member.load_example(row)) for row in member.read_rows(split))
            yield from preview(member.title(split), samples, settings.rows)
        if member.task.feature_columns and run.do_train:
            yield from as_read(member.task.feature_columns, member.read_examples(Split.TRAIN))
