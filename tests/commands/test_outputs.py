"""bertune replaces or deletes only what it wrote."""

import shutil

import pytest

from bertune.cli.commands import COMMANDS
from bertune.runs import run_folder
from tests import support
from tests.support import write_lines
from tests.task_data import write_task

# These take no output path. What a TensorFlow 1 script writes is its own business.
WRITE_NOTHING = {"inspect", "show-records", "tpu-check", "tf1"}


def all_bytes(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny_model):
    """A run, its ONNX export, a decoder, records and their HDF5 file."""
    from bertune.cli import main

    folder = tmp_path_factory.mktemp("made")
    data, corpus = (
        write_task("classify", folder / "data"),
        write_lines(folder / "corpus.txt", ["good", "bad", "", "fine"]),
    )
    support.write_decoder(folder / "decoder")
    training = f"--task_name=classify --data_dir={data} --init_checkpoint={tiny_model} --num_train_steps=1"
    for command in (
        f"run --do_train --do_eval {training} --recipe=none --output_dir={folder / 'run'}",
        f"export {folder / 'run'} --format=onnx --export_dir={folder / 'onnx'}",
        f"create-pretraining-data --input_file={corpus} --vocab_file={folder / 'run/vocab.txt'} "
        f"--output_file={folder / 'a.tfrecord'}",
        f"tfrecord-to-hdf5 --tf_input_dir={folder / 'a.tfrecord'} --hdf5_output_dir={folder / 'a.hdf5'}",
    ):
        assert main(command.split()) == 0
    return folder


def test_no_command_changes_an_input_or_a_strangers_file_or_folder(bertune, made, tiny_model, tmp_path):
    table, vocab = made / "data/train.tsv", made / "run/vocab.txt"
    texts = write_lines(tmp_path / "texts.jsonl", ['{"text": "good"}'])
    sheet = write_lines(tmp_path / "sheet.csv", ["text,label", "good,glad", "bad,sad"])
    training = {"task_name": "classify", "train_file": table, "init_checkpoint": tiny_model, "num_train_steps": 1}
    predicting = {"do_predict": True, "predict_from_file": sheet}
    # The command, its flags, its output's flag, an input, and the names that it writes in a folder.
    cases = [
        ("run", {**training, "do_train": True}, "output_dir", table, ["vocab.txt", "errors.csv", "report.html"]),
        ("run", {**training, "do_train": True, "num_trials": 2}, "output_dir", table, ["results.txt"]),
        ("run", {**training, "do_train": True, "num_folds": 2}, "output_dir", table, ["likely_wrong_labels.csv"]),
        ("run", {**predicting, "init_checkpoint": made / "run"}, "output_dir", sheet, ["predictions.jsonl"]),
        ("run", {**predicting, "init_checkpoint": made / "onnx"}, "output_dir", sheet, ["test_results.tsv"]),
        ("run", {**predicting, "output_dir": made / "run"}, "predictions_file", sheet, []),
        ("run", {**predicting, "output_dir": made / "onnx"}, "predictions_file", sheet, []),
        ("tune", training, "output_dir", table, ["best/notes.txt", "trials/notes.txt", "tune.html"]),
        ("tune", {**training, **predicting, "output_dir": tmp_path / "search"}, "predictions_file", sheet, []),
        ("records", training, "output_dir", table, ["train.json"]),
        ("report", {}, "output_dir", made / "run/report.json", ["comparison.html"]),
        ("export", {"output_dir": made / "run"}, "export_dir", made / "run", ["notes.txt"]),
        ("serve", {"output_dir": made / "onnx", "port": 0}, "request_log", made / "onnx/labels.txt", []),
        ("embed", {"input_file": texts, "init_checkpoint": tiny_model}, "output_file", texts, []),
        ("extract-features", {"input_file": texts, "init_checkpoint": tiny_model}, "output_file", texts, []),
        ("suggest", {"input_file": texts, "init_checkpoint": tiny_model}, "output_file", texts, []),
        ("generate", {"metadata_fn": texts, "init_checkpoint": made / "decoder"}, "out_fn", texts, []),
        ("create-pretraining-data", {"input_file": texts, "vocab_file": vocab}, "output_file", texts, []),
        (
            "tfrecord-to-hdf5",
            {"tf_input_dir": made / "a.tfrecord"},
            "hdf5_output_dir",
            made / "a.tfrecord",
            ["a.tfrecord.hdf5"],
        ),
        ("hdf5-to-tfrecord", {"hdf5_input_dir": made / "a.hdf5"}, "tf_output_dir", made / "a.hdf5", ["a.tfrecord"]),
    ]
    # `bam` is `run` under other flags, and `prepare-data` is given the start of a name.
    assert {case[0] for case in cases} == COMMANDS.keys() - WRITE_NOTHING - {"bam", "prepare-data"}

    def refused(*arguments, **flags):
        before = all_bytes(made) | all_bytes(tmp_path)
        messages = bertune(*arguments, **flags, status=2)
        assert all_bytes(made) | all_bytes(tmp_path) == before, flags
        return messages

    for number, (command, flags, flag, source, names) in enumerate(cases):
        runs = [str(made / "run")] * 2 if command == "report" else []
        file = write_lines(tmp_path / f"file-{number}{source.suffix}", ["text,mine", "a,b"])
        inside = [(tmp_path / f"folder-{number}-{n}{source.suffix}", name) for n, name in enumerate(names or ["a.txt"])]
        for folder, name in inside:
            write_lines(folder / name, ["mine"])
        for target in (source, file, *(folder for folder, _ in inside)):
            assert target.name in refused(*runs, command=command, **flags, **{flag: target})

    records = write_lines(tmp_path / "mine_train0000.tfrecord", ["mine"])
    for source in (texts, records):
        flags = {"input_fn": source, "vocab_file": vocab, "base_fn": tmp_path / "mine_"}
        assert records.name in refused(command="prepare-data", **flags)

    # The file that trained the model is no input of this command.
    assert "is not known as bertune's" in refused(
        **predicting | {"predict_from_file": texts}, output_dir=made / "run", predictions_file=sheet
    )
    errors = {"do_eval": True, "dev_file": made / "run/errors.csv", "label_column": "gold"}
    assert "is an input" in refused(**errors, output_dir=made / "run")


def test_an_output_is_replaced_until_someone_edits_it(bertune, made, tmp_path, monkeypatch):
    sheet, run = tmp_path / "answers.csv", shutil.copytree(made / "onnx", tmp_path / "onnx")

    def predict(texts, status=0):
        flags = {"predict_from_file": write_lines(tmp_path / "new.csv", ["text", *texts]), "predictions_file": sheet}
        return bertune("--do_predict", output_dir=run, **flags, status=status)

    predict(["good"])
    predict(["good", "bad"])
    # On another machine, a table of answers is known by its header.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    predict(["good", "bad", "fine"])
    assert len(sheet.read_text().splitlines()) == 4
    sheet.write_bytes(corrected := sheet.read_bytes().replace(b"fine", b"fine!"))
    assert "has changed since" in predict(["good"], status=2)
    assert sheet.read_bytes() == corrected


def test_a_run_shares_a_folder_with_other_files_and_with_its_own_model(bertune, job, tiny_model):
    folder = support.copy_folder(tiny_model.parent, job["output_dir"])
    write_lines(folder / "predictions.jsonl", ["mine"])
    before = all_bytes(folder)
    bertune("--do_train", **job | {"init_checkpoint": folder / tiny_model.name})
    assert "predictions.jsonl, which bertune did not write" in bertune("--do_predict", **job, status=2)
    assert all_bytes(folder).items() >= before.items()

    run_folder.delete_run(folder)
    assert {path: x for path, x in all_bytes(folder).items() if "records" not in path.parts} == before


def test_going_on_in_a_folder_of_the_originals_loses_none_of_its_files(bertune, trained):
    folder = trained["output_dir"]
    for path in folder.iterdir():
        if path.is_file() and not path.name.endswith(("checkpoint", ".index", "-of-00001")):
            path.unlink()
    write_lines(folder / "eval_results.txt", ["eval_accuracy = 0.5"])
    weights = all_bytes(folder)[folder / "model.ckpt-4.data-00000-of-00001"]
    more = {"num_train_steps": 7, "keep_checkpoint_max": 1, "save_checkpoints_steps": 1}
    bertune("--do_train", "--do_eval", **trained | more)
    assert "global_step = 7" in (folder / "eval_results.txt").read_text()
    assert (folder / "before_bertune/eval_results.txt").read_text() == "eval_accuracy = 0.5\n"
    assert all_bytes(folder)[folder / "model.ckpt-4.data-00000-of-00001"] == weights


def test_a_file_that_is_put_into_a_run_later_is_not_taken_for_the_runs_own(bertune, trained):
    mine = write_lines(trained["output_dir"] / "errors.csv", ["mine"])
    assert "errors.csv, which bertune did not write" in bertune("--do_eval", **trained, status=2)
    assert mine.read_text() == "mine\n"


def test_a_shorter_run_is_not_given_a_longer_ones_model(bertune, trained):
    assert "has trained for 4 steps" in bertune("--do_train", **trained | {"num_train_steps": 2}, status=2)
