"""Every registered task by every feature: each pair works, or is refused before any training."""

import functools
import os

import pytest

from bertune import Predictor
from bertune.cli import run_flags
from bertune.errors import InputError
from bertune.pipeline.job import prepare
from bertune.pipeline.progress import Progress
from bertune.processors import task_names
from bertune.processors.answers.explanations import can_explain
from tests import servers, support
from tests.task_data import LIKE_OTHERS, SAME_HEAD, rows_with_copies, write_pool, write_task

PAGE = support.REPOSITORY / "docs/features.md"
MARK = "<!-- A test writes what follows. Run `make docs`. -->\n"

# On a training file alone.
OF_A_POOL = {
    "Hold-out": {"dev_fraction": 0.3},
    "Folds": {"dev_fold": "1/2"},
    "Recipe": {"recipe": "auto"},
    "LoRA": {"lora_rank": 2},
}
# On training, dev and test files.
OF_SPLITS = {
    "Linear start": {"head_init": "linear"},
    "Calibration": {"calibrate": True},
    "Teaching": {"write_distill_outputs": True},
    "Guessing": {"unlabelled_file": support.REPOSITORY / "examples/messages/texts.txt"},
    "Cut by end": {"truncation": "tail"},
}
# Of a trained model.
LATER = ("Kept head", "Explanation", "Transformers")


class Trial:
    """A task with its files, and the features that it takes."""

    def __init__(self, task, folder, model):
        common = {"task_name": task, "init_checkpoint": model, "max_seq_length": 16, "recipe": "none"}
        common |= {"do_train": True, "do_eval": True, "num_train_steps": 2, "train_batch_size": 4}
        self.folder = folder
        self.pool = common | write_pool(task, folder / "pool", rows_with_copies(range(12), 0))
        self.splits = common | {"data_dir": write_task(task, folder / "splits"), "do_predict": True}
        if task == "tag":
            # Its texts are six single words, and a calibration needs rows that did not train the model.
            phrases = folder / "splits/eval_ys_converted_tag.txt"
            support.write_lines(phrases, [f"very {line}" for line in phrases.read_text().splitlines()])
        self.takes = {name: self._accepts(self.pool | flags) for name, flags in OF_A_POOL.items()}
        self.takes |= {name: self._accepts(self.splits | flags) for name, flags in OF_SPLITS.items()}
        own = self.prepared(self.splits).tasks.only.task
        self.takes |= dict(zip(LATER, (True, can_explain(own), own.transformers_head() is not None), strict=True))

    def prepared(self, flags):
        arguments = support.as_flags({"output_dir": self.folder / "unused", **flags})
        return prepare(run_flags.parse(arguments), Progress(), owns_output=False)

    def _accepts(self, flags):
        try:
            self.prepared(flags)
        except InputError:
            return False
        return True

    def flags_taken(self, features):
        return {name: x for feature, flags in features.items() if self.takes[feature] for name, x in flags.items()}


@pytest.fixture(scope="module")
def trial_of(tmp_path_factory, tiny_model):
    decoder = support.write_decoder(tmp_path_factory.mktemp("decoder"), "gpt2")
    return functools.cache(
        lambda task: Trial(task, tmp_path_factory.mktemp(task), decoder if task == "lm" else tiny_model)
    )


def test_the_manual_has_the_table_of_features(trial_of):
    features = [*OF_A_POOL, *OF_SPLITS, *LATER]
    by_cells = {}
    for task in task_names():
        cells = tuple("yes" if trial_of(task).takes[feature] else "refused" for feature in features)
        by_cells.setdefault(cells, []).append(f"`{task}`")
    rows = [["Task", *features], ["---"] * (len(features) + 1)]
    rows += [[", ".join(tasks), *cells] for cells, tasks in sorted(by_cells.items(), reverse=True)]
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    page = f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n{table}"
    if os.environ.get("WRITE_DOCS"):
        PAGE.write_text(page)
    assert PAGE.read_text() == page, "Run `make docs`."


@pytest.mark.slow
@pytest.mark.parametrize("task", support.some_long(task_names(), *SAME_HEAD, *LIKE_OTHERS))
def test_each_feature_works_or_is_refused_before_training(bertune, trial_of, tmp_path, task):
    trial, folder = trial_of(task), tmp_path / "out"
    for base, features in ((trial.pool, OF_A_POOL), (trial.splits, OF_SPLITS)):
        for flags in (flags for feature, flags in features.items() if not trial.takes[feature]):
            assert "Leave" in bertune(**base | flags, output_dir=folder, status=2)
            assert not list(folder.glob("*.ckpt*"))

    # Each fold is a hold-out, and the recipe and the adapters train on both.
    assert trial.takes["Hold-out"] and trial.takes["Folds"] and trial.takes["Recipe"]
    of_folds = trial.flags_taken(OF_A_POOL) | {"dev_fraction": None, "dev_fold": None, "num_folds": 2}
    bertune(**trial.pool | of_folds, output_dir=tmp_path / "folds")
    assert {row["fold"] for row in support.read_json_lines(tmp_path / "folds/out_of_fold_predictions.jsonl")} == {1, 2}
    assert support.read_json(tmp_path / "folds/fold_2/run.json")["recipe"]["learning_rate"]["value"] > 0
    weights = support.read_checkpoint(tmp_path / "folds/fold_2/model.ckpt-2")
    assert any("lora" in name for name in weights) == trial.takes["LoRA"]

    bertune(**trial.splits | trial.flags_taken(OF_SPLITS), output_dir=folder)
    assert (folder / "calibration.json").exists() == trial.takes["Calibration"]
    assert (folder / "distill_outputs.jsonl").exists() == trial.takes["Teaching"]
    child = trial.prepared(trial.splits | {"init_checkpoint": folder})
    assert [source.label_order for source in child.head_sources()] == [None]

    predictor = Predictor.load(folder)
    given = servers.raw_inputs(folder, predictor.fields[None])[0]
    if trial.takes["Explanation"]:
        assert any(word["weight"] for word in predictor.explain(given)["words"])
    else:
        with support.refused(f"is explained, which {task} lacks"):
            predictor.explain(given)
    status = 0 if trial.takes["Transformers"] else 2
    bertune(command="export", output_dir=folder, export_dir=tmp_path / "hf", format="hf", status=status)
    assert (tmp_path / "hf/model.safetensors").exists() == trial.takes["Transformers"]


@pytest.mark.parametrize("task", ["tagging", "joint"])
def test_entities_and_intents_below_a_precision_are_held_back(bertune, job, tmp_path, task):
    job |= {"task_name": task, "data_dir": write_task(task, tmp_path / "task"), "num_train_steps": 60}
    bertune("--do_train", "--do_eval", **job)
    texts = ["the good film", "bad", "a great and poor book"]
    plain = Predictor.load(job["output_dir"]).predict(texts)
    assert all(answer["entities"] for answer in plain)

    # With a known temperature and cutoff, the answers can be worked out.
    def confidences(answer):
        return (
            [max(answer["probabilities"].values())]
            if task == "joint"
            else [x["probability"] for x in answer["entities"]]
        )

    lowest, second, *_ = sorted(share for answer in plain for share in confidences(answer))
    path = job["output_dir"] / "calibration.json"
    stored = support.read_json(path)
    cutoffs = {label: [[(lowest + second) / 2, 1, 0.5]] for label in stored["class_cutoffs"]}
    support.write_json(path, stored | {"temperature": 1, "class_cutoffs": cutoffs})
    held = Predictor.load(job["output_dir"], min_precision=0.9).predict(texts)
    for before, after in zip(plain, held, strict=True):
        assert after["abstained"] == (lowest in confidences(before))
        if task == "joint":
            assert (after["label"], after["tags"]) == (None if after["abstained"] else before["label"], before["tags"])
        else:
            kept = [x["text"] for x in before["entities"] if x["probability"] != lowest]
            assert [x["text"] for x in after["entities"]] == kept
            assert sum(tag.startswith("B-") for tag in after["tags"]) == len(kept)
