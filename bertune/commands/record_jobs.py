"""`bertune records`: one process reads a split and deals its examples out, and numbered jobs tokenize them."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import logging
import multiprocessing
import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from bertune import native_logs, storage
from bertune.commands.settings.run_commands import RecordsSettings
from bertune.data.cache import CacheEntry, EntryFiles, entry_key, write_examples
from bertune.data.data_ids import ID_LIMIT
from bertune.errors import InputError, RunError
from bertune.pipeline.progress import Progress
from bertune.pipeline.records.splits import SplitRecords
from bertune.processors import Split
from bertune.runs import run_folder
from bertune.runs.resolve import resolve_from_plan, resolve_model
from bertune.runs.resolved_run import ResolvedRun
from bertune.runs.run_settings import RunSettings
from bertune.runs.shards import ENTRIES_FOLDER, Shards
from bertune.storage.scratch import scratch_folder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordJob:
    """It may be sent to another machine, so `folder` is as the user gave it."""

    number: int
    folder: str
    stem: str
    key: dict[str, Any]
    records: SplitRecords
    writes_padded: bool

    def files(self) -> EntryFiles:
        return EntryFiles(storage.mapped_path(self.folder) / ENTRIES_FOLDER, self.stem)

    def run(self, progress: Progress | None = None) -> None:
        files, records, features = self.files(), self.records, self.records.stored_features()
        files.fetch()
        counts = files.write_records(features, functools.partial(records.convert, progress=progress or Progress()))
        if self.writes_padded:
            entry = CacheEntry(files.records(features), [files.examples], self.key["examples"], counts, False)
            records.write_padded(entry, storage.mapped_path(self.folder) / records.split.title / str(self.number))
        files.seal(self.key, counts)


def write_records(settings: RecordsSettings, progress: Progress) -> None:
    if settings.num_jobs * settings.ids_per_job > ID_LIMIT:
        raise InputError(f"`num_jobs` times `ids_per_job` must be at most {ID_LIMIT:,}. Lower one of them.")
    run_on_beam = _beam_runner(settings.beam_options) if settings.use_beam else None
    task, jobs = (resolve_from_plan if settings.from_plan else resolve_model)(settings.run), []
    if any(member.task.feature_columns for member in task.tasks.members):
        raise InputError("`feature_columns` is for a run that reads the table itself. Leave it out.")
    if not settings.from_plan:
        _claim_names(settings.run)
    for split in settings.run.splits():
        jobs += (_planned if settings.from_plan else _deal)(settings, task, split)
    if settings.plan_only:
        return
    workers = min(settings.num_workers or os.cpu_count() or 1, len(jobs))
    if run_on_beam and jobs:
        run_on_beam(jobs)
    elif workers > 1:
        _run_on_processes(jobs, workers, progress)
    else:
        for job in jobs:
            job.run(progress)
    if settings.job_id is None:
        storage.fetch(settings.run.output_dir)
        for split in settings.run.splits():
            SplitRecords(split, task.tasks, task.model.encoder).sharded(settings.run.output_dir)


def _claim_names(run: RunSettings) -> None:
    for split in run.splits():
        plan = f"{split.title}.json"
        padded = [f"{split.title}/[0-9]*", f"{split.title}_info/*.info"] if run.batches.write_padded_records else []
        run_folder.claim(run.output_dir, [plan, *padded], run.input_paths(), sign=plan)


def _deal(settings: RecordsSettings, task: ResolvedRun, split: Split) -> list[RecordJob]:
    """Lists every job of the split, and returns those that are wanted and unfinished, with their examples written."""
    tasks, folder, count = task.tasks, settings.run.output_dir, settings.num_jobs
    whole, spool = SplitRecords(split, tasks, task.model.encoder), storage.temporary_name(scratch_folder() / "all")
    digest = write_examples(spool, tasks.read_rows(split))
    with spool.open("rb") as file:
        total = sum(1 for _ in file)
        whole.check_not_empty(total, task.settings)
        file.seek(0)
        sizes = [total * (number + 1) // count - total * number // count for number in range(count)]
        dealt = list(_jobs(settings, whole, file, sizes))
    spool.unlink()
    content = {"settings": task.settings.by_flag(), "task": tasks.describe(), "notes": tasks.notes()}
    content |= {"meaning": whole.meaning()}
    Shards(folder, {**content, "examples_sha256": digest, "jobs": [job.stem for job, _ in dealt]}).write(split)
    waiting = [job for job, is_waiting in dealt if is_waiting]
    finished = (count if settings.job_id is None else 1) - len(waiting)
    _log.info(
        "%s: %s examples in %d jobs. %d to do, %d finished before.",
        split.title,
        f"{total:,}",
        count,
        len(waiting),
        finished,
    )
    return waiting


def _planned(settings: RecordsSettings, task: ResolvedRun, split: Split) -> list[RecordJob]:
    """The one job, unless it is finished. Its stem comes from its share and the flags, and so checks both."""
    folder, number = settings.run.output_dir, settings.job_id or 0
    stems = Shards.read(folder, split).content["jobs"]
    files = EntryFiles(folder / ENTRIES_FOLDER, Path(stems[min(number, len(stems) - 1)]).name)
    files.fetch()
    if len(stems) == settings.num_jobs and files.examples.is_file():
        whole = SplitRecords(split, task.tasks, task.model.encoder)
        job = _job(settings, whole, whole.cache_key(), number, storage.file_digest(files.examples))
        if job.stem == files.stem:
            return [] if _is_finished(settings, job) else [job]
    raise InputError(
        f"{folder}: {split.title} job {number} was not planned with these flags, or its share has changed. "
        "Give the plan's flags, or run `plan_only` again."
    )


def _jobs(
    settings: RecordsSettings, whole: SplitRecords, file: BinaryIO, sizes: list[int]
) -> Iterator[tuple[RecordJob, bool]]:
    recipe = whole.cache_key()
    for number, size in enumerate(sizes):
        start, digest = file.tell(), hashlib.sha256()
        for line in itertools.islice(file, size):
            digest.update(line)
        job = _job(settings, whole, recipe, number, digest.hexdigest())
        if is_waiting := settings.job_id in (None, number) and not _is_finished(settings, job):
            file.seek(start)
            with storage.atomic_path(job.files().examples) as temporary, temporary.open("wb") as own:
                own.writelines(itertools.islice(file, size))
        yield job, is_waiting


def _job(settings: RecordsSettings, whole: SplitRecords, recipe: dict[str, Any], number: int, digest: str) -> RecordJob:
    folder, writes_padded = settings.run.output_dir, settings.run.batches.write_padded_records
    ids = range(number * settings.ids_per_job, (number + 1) * settings.ids_per_job)
    key = entry_key(digest, recipe, whole.stored_features()) | {"ids": [ids.start, ids.stop], "padded": writes_padded}
    stem = EntryFiles.keyed(folder / ENTRIES_FOLDER, f"{whole.split.value}-{number:05}", key).stem
    return RecordJob(
        number, storage.shown(folder.absolute()), stem, key, dataclasses.replace(whole, ids=ids), writes_padded
    )


def _is_finished(settings: RecordsSettings, job: RecordJob) -> bool:
    if not settings.run.batches.data_converted:
        return False
    job.files().fetch()
    return job.files().counts_if_whole() is not None


def _run_on_processes(jobs: Sequence[RecordJob], workers: int, progress: Progress) -> None:
    # Forking a process in which TensorFlow has started its threads is unsafe.
    context = multiprocessing.get_context("spawn")
    progress.start("Writing records", "jobs", len(jobs))
    with concurrent.futures.ProcessPoolExecutor(workers, context, _end_with_parent) as pool:
        try:
            # Every worker starts, and loads TensorFlow, with the standard error of this moment.
            with native_logs.discarded() if native_logs.are_unwanted() else contextlib.nullcontext():
                futures = [pool.submit(job.run) for job in jobs]
            for future in concurrent.futures.as_completed(futures):
                future.result()
                progress.advance(1)
        except concurrent.futures.BrokenExecutor:
            raise RunError(
                "A worker was killed, perhaps for memory. The same command does the jobs that are left."
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)
    progress.finish()


def _end_with_parent() -> None:
    """A worker would otherwise wait for ever for work from a parent that was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _beam_runner(options: str | None) -> Any:
    try:
        # It warns of the clients of cloud services that it lacks, and that these jobs do not use.
        with native_logs.discarded():
            import apache_beam as beam
    except ImportError:
        raise InputError("`use_beam` needs Apache Beam. In bertune's folder, run: pip install '.[beam]'") from None
    # The direct runner's engine. By its own name, the direct runner would first download a program to do that work.
    arguments = ["--runner=FnApiRunner", *shlex.split(options or "")]

    def run(jobs: Sequence[RecordJob]) -> None:
        # The tokenizer and the processor are sent once for each split, and not with each job.
        shared = {job.records.split: job for job in jobs}
        own = [(job.records.split, job.number, job.stem, job.key, job.records.ids) for job in jobs]
        with beam.Pipeline(argv=arguments) as pipeline:
            pipeline | beam.Create(own, reshuffle=False) | beam.Reshuffle() | beam.Map(_run_like, shared)

    return run


def _run_like(own: tuple[Split, int, str, dict[str, Any], range], shared: dict[Split, RecordJob]) -> None:
    split, number, stem, key, ids = own
    like = shared[split]
    RecordJob(number, like.folder, stem, key, dataclasses.replace(like.records, ids=ids), like.writes_padded).run()
