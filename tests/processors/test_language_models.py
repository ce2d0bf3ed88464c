"""Grover and GPT-2: their numbers, their records and their optimizer."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel

from bertune import Predictor
from bertune.data.padded_records import write_examples
from bertune.data.readers.documents import read_documents
from bertune.data.readers.read_options import ColumnChoice, ReadOptions
from bertune.estimator import Estimator, EstimatorSpec
from bertune.estimator.engine.model_graph import ModelGraph
from bertune.modeling import GroverConfig, create_optimizer
from bertune.modeling.heads.language_heads import NextTokenHead
from bertune.modeling.optimizers.optimization import UpdateRule
from bertune.pipeline import model_fn_builder
from bertune.processors.language.language_model import padded_row
from bertune.processors.text_encoder import LeftToRightEncoder
from bertune.runs.model_source import find_tokenizer
from bertune.runs.run_settings import ModelSettings
from bertune.runs.tool_settings import Sampling
from bertune.tokenization.byte_pairs import as_tokenizer_file
from bertune.tokenization.tokenizer_json import PublishedTokenizer
from tests import support
from tests.task_data import write_task

GPT2 = "distilbert/distilgpt2"
END = support.VOCAB.index("[SEP]")


def test_grover_has_the_reference_numbers(bertune, shared, tmp_path):
    folder = shared / "reference/grover"
    expected, config = support.read_json(folder / "expected.json"), GroverConfig.from_json_file(folder / "config.json")
    ids = np.array(expected["input_ids"], np.int32)
    is_target = (ids[:, 1:] != 0).astype(np.int32)
    features = {"input_ids": ids[:, :-1], "input_mask": is_target, "segment_ids": 0 * is_target}
    features |= {"target_ids": ids[:, 1:], "is_target": is_target}
    estimator = Estimator(model_fn_builder(config, head=NextTokenHead(), init_checkpoint=folder / "model.ckpt"))
    outputs = next(estimator.predict(lambda: tf.data.Dataset.from_tensors(features), yield_single_examples=False))
    np.testing.assert_allclose(outputs["log_probabilities"], expected["next_token_log_probs"] * is_target, atol=1e-4)
    np.testing.assert_equal(outputs["predicted_ids"], expected["argmax"] * is_target)

    write_examples(tmp_path / "part-0", [{"input_ids": row} for row in ids])
    flags = {
        "config_file": folder / "config.json",
        "init_checkpoint": folder / "model.ckpt",
        "output_dir": tmp_path / "out",
    }
    flags |= {"vocab_file": shared / "reference/model/vocab.txt", "input_file": tmp_path / "part-*"}
    bertune("--do_eval", task_name="lm", **flags)
    assert support.read_json(tmp_path / "out/eval_results.json")["loss"] == pytest.approx(expected["loss"], abs=1e-4)
    assert "Pass --max_seq_length=16" in bertune("--do_eval", task_name="lm", **flags, max_seq_length=8, status=2)


@pytest.mark.long
def test_distilgpt2_has_the_perplexity_that_transformers_gives(bertune, shared, tmp_path):
    text = (shared / "data/wikitext-2/wiki.test.tokens").read_text(encoding="utf-8")[:50_000]
    blocks = np.reshape(find_tokenizer(ModelSettings(GPT2)).encode(text).ids[: 16 * 512], [16, 512]).tolist()
    write_examples(tmp_path / "dev.tfrecord", (padded_row(block, 511) for block in blocks))
    flags = {"init_checkpoint": GPT2, "data_dir": tmp_path, "max_seq_length": 511, "eval_batch_size": 1}
    assert "Not used: none" in bertune("--do_eval", task_name="lm", output_dir=tmp_path / "out", **flags)
    assert support.read_json(tmp_path / "out/eval_results.json")["eval_perplexity"] == pytest.approx(47.93, abs=0.1)


def test_byte_pairs_in_two_files_have_gpt2s_ids_or_grovers(tmp_path):
    from huggingface_hub import hf_hub_download

    text, published = "Héllo, 世界!\n <|endoftext|>", find_tokenizer(ModelSettings(GPT2))
    found = {}
    for names in (("vocab.json", "merges.txt"), ("encoder.json", "vocab.bpe")):
        for name, source in zip(names, ("vocab.json", "merges.txt"), strict=True):
            (tmp_path / name).symlink_to(hf_hub_download(GPT2, source))
        found[names[0]] = find_tokenizer(ModelSettings(vocab_file=tmp_path / names[0]))
        assert found[names[0]].decode(found[names[0]].encode(text).ids) == text
    assert found["vocab.json"].encode(text).ids == published.encode(text).ids
    assert found["encoder.json"].encode(text).ids == [token + 1 for token in published.encode(text).ids]
    grover = LeftToRightEncoder(found["encoder.json"], 8)
    assert (len(grover.tokenizer.vocab), grover.padding_id, grover.opening, grover.end_id) == (50270, 0, [50265], 50266)


def test_the_shipped_configs_load():
    layers = {
        x.stem: GroverConfig.from_json_file(x).num_hidden_layers for x in support.REPOSITORY.glob("configs/*.json")
    }
    assert layers == {"base": 12, "large": 24, "large_clue": 24, "mega": 48, "mega_clue": 48}


def test_adafactor_is_grovers():
    starts = {"kernel": np.arange(6.0).reshape(2, 3) / 4 - 0.6, "bias": np.array([0.5, -2.0])}

    def build(features, labels):
        variables = [tf.compat.v1.get_variable(name, initializer=x.astype(np.float32)) for name, x in starts.items()]
        loss = tf.add_n([tf.reduce_sum(x**3) for x in variables])
        return EstimatorSpec(
            "train", loss=loss, train_op=create_optimizer(loss, 0.1, 10, 0, rule=UpdateRule("adafactor"))
        )

    model, (kernel, bias), rows, columns, full = ModelGraph(build, "train", {}), starts.values(), 0, 0, 0
    for rate in (0.1, 0.09, 0.08):
        model.function([], model.spec.train_op)()
        wide, narrow = 3 * kernel**2, 3 * bias**2
        rows, columns = 0.999 * rows + 0.001 * (wide**2).mean(1), 0.999 * columns + 0.001 * (wide**2).mean(0)
        full = 0.999 * full + 0.001 * narrow**2
        steps = [wide / np.sqrt(np.outer(rows, columns) / rows.mean()), narrow / np.sqrt(full)]
        wide, narrow = (step / max(1, np.sqrt((step**2).mean())) for step in steps)
        kernel, bias = kernel - rate * (wide + 0.01 * kernel), bias - rate * narrow
    for name, wanted in {"kernel": kernel, "bias": bias, "kernel/adafactor_vr": rows, "bias/adafactor_v": full}.items():
        np.testing.assert_allclose(model.variables[name].numpy(), wanted, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "flags"), [("lm", {"optimizer": "adafactor"}), support.long("mlm", {"max_predictions_per_seq": 2})]
)
def test_the_loss_is_a_mean_over_tokens_however_the_batch_is_shared(bertune, job, tmp_path, task, flags):
    texts = [" ".join([text] * (1 + number % 3)) for number, (text, _) in enumerate(support.sentences(30, 1))]
    job |= {
        "task_name": task,
        "data_dir": None,
        "train_file": support.write_lines(tmp_path / "text.txt", texts),
        **flags,
    }
    job |= {"document_break": "line", "log_every_n_steps": 1}
    if task == "lm":
        job["init_checkpoint"] = support.write_decoder(tmp_path / "decoder", "gpt2", embedding_dropout_prob=0.1)
    bertune("--do_train", **job)
    shared = {"num_cpu_replicas": 2, "use_xla": True, "gradient_checkpointing": True, "output_dir": tmp_path / "two"}
    bertune("--do_train", **job | shared)
    assert support.losses(tmp_path / "two") == pytest.approx(support.losses(job["output_dir"]), abs=1e-4)


def test_a_model_of_the_other_family_is_refused(bertune, job, tmp_path):
    lm = {"task_name": "lm", "data_dir": write_task("lm", tmp_path / "lm")}
    assert "is not a Grover or GPT-2 config" in bertune("--do_train", **job | lm, status=2)
    job["init_checkpoint"] = support.write_decoder(tmp_path / "decoder")
    assert "is a left-to-right model's" in bertune("--do_train", **job, status=2)


def test_every_token_of_a_long_file_is_a_target_once(bertune, job, tmp_path):
    lines = [text for text, _ in support.sentences(400, 4)]
    job |= {"task_name": "lm", "data_dir": None, "init_checkpoint": support.write_decoder(tmp_path / "decoder")}
    bertune("--do_eval", **job, dev_file=support.write_lines(tmp_path / "long.txt", lines))
    results = support.read_json(job["output_dir"] / "eval_results.json")
    assert results["num_tokens"] == len(" ".join(lines).split()) + 1
    assert results["num_examples"] > 10


@given(
    st.lists(st.text("ab é\t", max_size=6), max_size=20), st.integers(1, 15), st.sampled_from(["file", "blank_line"])
)
def test_pieces_join_into_their_documents(tmp_path_factory, lines, size, document_break):
    path, documents = support.write_lines(tmp_path_factory.getbasetemp() / "pieces.txt", lines), []
    for piece in read_documents(path, ReadOptions(encoding="utf-8"), ColumnChoice(), document_break, size):
        if piece.before is None:
            documents.append("")
        assert documents[-1].endswith(piece.before or "")
        documents[-1] += piece.text + "$" * piece.is_last
    whole = re.sub(r"\A(\s*\n)?", "", "\n".join(lines))
    expected = [whole] if document_break == "file" else re.split(r"\n\s*\n|\n\s*\Z", whole)
    assert documents == [f"{text}$" for text in expected if text.strip()]


def stream_of(path):
    rows = [row["input_ids"][: row["length"][0]] for row in support.read_features(path)]
    assert [row[-1] for row in rows[:-1]] == [row[0] for row in rows[1:]]
    return [*(rows[0][:1] if rows else ()), *(token for row in rows for token in row[1:])]


def test_prepared_folds_and_splits_hold_every_document_with_its_end(bertune, tiny_model, tmp_path):
    texts = [" ".join([text] * (1 + 9 * (n % 7 == 0))) for n, (text, _) in enumerate(support.sentences(40, 2))]
    rows = [{"title": "x", "text": text, "split": "val" if n % 5 == 0 else "train"} for n, text in enumerate(texts)]
    source = support.write_lines(tmp_path / "news.jsonl", map(json.dumps, rows))
    for fold in range(2):
        flags = f"-input_fn {source} -fold {fold} -num_folds 2 -max_seq_length 8 -base_fn {tmp_path}/n_".split()
        bertune(*flags, command="prepare-data", vocab_file=tiny_model.with_name("vocab.txt"))
        for split in ("train", "val"):
            path, own = tmp_path / f"n_{split}000{fold}.tfrecord", [x for x in rows[fold::2] if x["split"] == split]
            assert stream_of(path) == [y for x in own for y in (*map(support.VOCAB.index, x["text"].split()), END)]
            assert {len(row["input_ids"]) for row in support.read_features(path)} == {9}


def test_a_folder_is_prepared_whole_or_not_at_all(bertune, tiny_model, tmp_path):
    support.write_lines(tmp_path / "in/AA/wiki_00", ['{"id": "1", "text": "good film"}'])
    support.write_lines(tmp_path / "in/book.txt", ["the book", "", "was bad"])
    flags = {"input_fn": tmp_path / "in", "init_checkpoint": tiny_model, "command": "prepare-data"}
    bertune(**flags, base_fn=tmp_path / "a/")
    expected = "good film [SEP] the book was bad [SEP]"
    assert " ".join(support.VOCAB[x] for x in stream_of(tmp_path / "atrain_wiki19_0000.tfrecord")) == expected
    support.write_lines(tmp_path / "in/cut.jsonl", ['{"text": "good"}', '{"text": "ba'])
    assert "cut.jsonl:2: is not valid JSON" in bertune(**flags, base_fn=tmp_path / "b/x", status=2)
    assert not list((tmp_path / "b").iterdir())


def test_lm_joins_a_mixture_whose_other_tasks_then_serve_alone(bertune, job, tmp_path):
    for task in ("lm", "classify", "mlm"):
        write_task(task, tmp_path / "tasks" / task)
    job |= {"data_dir": tmp_path / "tasks", "init_checkpoint": support.write_decoder(tmp_path / "decoder", "gpt2")}
    assert "from both sides" in bertune("--do_train", **job | {"task_name": "lm,mlm"}, status=2)
    job |= {"task_name": "classify,lm", "num_train_steps": 150, "train_batch_size": 32, "learning_rate": 5e-3}
    bertune("--do_train", "--do_eval", **job)
    results = support.read_json(job["output_dir"] / "eval_results.json")
    assert min(results["classify.eval_accuracy"], results["lm.eval_accuracy"]) > 0.8
    assert Predictor.load(job["output_dir"], "classify").predict("the film was good")["label"] == "glad"


def test_grovers_fields_are_trained_on_and_prompt_for_one_another(bertune, job, tmp_path):
    model = tmp_path / "grover"
    support.write_decoder(model, vocab_size=270, max_position_embeddings=128)
    (model / "vocab.txt").unlink()
    support.write_json(model / "encoder.json", {x: n for n, x in enumerate(sorted(ByteLevel.alphabet()))})
    support.write_lines(model / "vocab.bpe", ["#version: 0.2"])
    about = {"domain": "a.org", "publish_date": "07-04-2018", "authors": ["Al", "Bo"], "title": "Hi", "summary": None}
    news = support.write_lines(tmp_path / "news.jsonl", (json.dumps({**about, "text": f"No. {n}"}) for n in range(9)))
    fields = {"domain": "a.org", "date": "July 04, 2018", "authors": "Al, Bo", "title": "Hi"}
    tokenizer = PublishedTokenizer(as_tokenizer_file(model / "encoder.json"))

    def spelled(ids):
        return "".join(tokenizer.convert_ids_to_tokens(ids)).replace("\u0120", " ")

    def marked(name, text):
        return f"<|begin{name}|>{text}<|endof{name}|>"

    bertune(command="prepare-data", input_fn=news, init_checkpoint=model, base_fn=tmp_path / "n_")
    stream = spelled(stream_of(tmp_path / "n_train0000.tfrecord"))
    assert [stream.count(marked(*field)) for field in fields.items()] == [9] * 4
    order = re.findall(r"<\|begin(title|article)\|>", stream)
    assert set(zip(order[::2], order[1::2], strict=True)) == {("title", "article"), ("article", "title")}

    job |= {"task_name": "lm", "data_dir": None, "train_file": news, "init_checkpoint": model, "max_seq_length": 64}
    bertune("--do_train", **job)
    (records,) = job["output_dir"].glob("records/train-*.tf_record")
    assert "".join(spelled([*x["input_ids"], x["target_ids"][-1]]) for x in support.read_features(records)) == stream

    flags = {"metadata_fn": news, "out_fn": tmp_path / "out.jsonl", "target": "title", "max_new_tokens": 3}
    bertune("--greedy", command="generate", init_checkpoint=model, **flags)
    row, generator = support.read_json_lines(tmp_path / "out.jsonl")[0], Predictor.load(model, "lm").generator
    prompt = generator.prompt_ids("", fields=fields | {"article": "No. 0"}, target="title")
    assert (
        spelled(prompt)
        == "".join(map(marked, ("domain", "date", "authors", "article"), (*[*fields.values()][:3], "No. 0")))
        + "<|begintitle|>"
    )
    ((sample,),) = generator.generate([(0, prompt)], Sampling(temperature=0, max_new_tokens=3))
    assert (row["samples"][0]["token_ids"], row["gens_title"], row["date"]) == (
        sample.token_ids,
        [sample.text],
        fields["date"],
    )
