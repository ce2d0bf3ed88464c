"""ELECTRA, ALBERT, MPNet, DeBERTa and ModernBERT, against the outputs of Transformers on small random models."""

import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax

from bertune import Predictor
from bertune.backbones import Albert, Deberta, Electra, ModernBert, Mpnet
from bertune.processors import TextEncoder
from bertune.processors.language.token_masking import Masker
from bertune.tokenization import FullTokenizer
from bertune.tokenization.sentence_pieces import pieces_as_tokenizer_file
from bertune.tokenization.tokenizer_json import PublishedTokenizer
from tests import support
from tests.task_data import write_task

FAMILIES = ("electra", "albert", "mpnet", "deberta", "modernbert")
TASKS = ("classify", "tagging", "squad", "mlm", "rank", "embed")


@pytest.fixture
def model(shared, tmp_path, family):
    """A copy, which a test may change."""
    return support.copy_folder(shared / "reference/encoders" / family, tmp_path / family)


def cases_of(model):
    return support.read_json(model / "expected.json")["cases"]


def check_tokens_and_vectors(bertune, model, max_seq_length=64, **flags):
    cases = [case for case in cases_of(model) if len(case["tokens"]) <= max_seq_length]
    lines = support.write_lines(model / "in", (" ||| ".join(filter(None, (x["text"], x["text_pair"]))) for x in cases))
    flags = {"init_checkpoint": model, "input_file": lines, "output_file": model / "out", "layers": -1} | flags
    bertune(command="extract-features", max_seq_length=max_seq_length, **flags)
    for case, row in zip(cases, support.read_json_lines(model / "out"), strict=True):
        assert [own["token"] for own in row["features"]] == case["tokens"]
        vectors = [own["layers"][0]["values"] for own in row["features"]]
        np.testing.assert_allclose(vectors, case["last_hidden_state"], atol=5e-5, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_backbone_gives_the_published_ids_vectors_and_answers(bertune, model):
    check_tokens_and_vectors(bertune, model)
    if (model / "config_published_spelling.json").exists():
        (model / "config_published_spelling.json").replace(model / "config.json")
    predictor, cases = Predictor.load(model), cases_of(model)
    prepared = predictor.prepare({"text": x["text"], "text_pair": x["text_pair"]} for x in cases)
    for case, own, answer in zip(cases, prepared, predictor.answer(prepared), strict=True):
        assert own.records[0]["input_ids"] == case["input_ids"]
        np.testing.assert_allclose(list(answer["probabilities"].values()), softmax(case["logits"]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("family", support.some_long(FAMILIES, "electra", "mpnet", "deberta"))
def test_a_backbone_trains_every_weight_alike_in_any_layout_and_is_exported(bertune, job, model, family, tmp_path):
    for task in TASKS:
        write_task(task, tmp_path / "tasks" / task)
    job |= {"task_name": ",".join(TASKS), "data_dir": tmp_path / "tasks", "init_checkpoint": model, "dropout": 0.1}
    job |= {"loss_type": "pairwise", "max_seq_length": 40, "num_train_steps": 3, "log_every_n_steps": 1}
    job |= {"learning_rate": 1e-4, "pooling": "mean" if family == "modernbert" else None}
    run = job["output_dir"]
    bertune("--do_train", **job)
    weights = support.read_checkpoint(run / "model.ckpt-3")
    encoder = [name for name in weights if not re.search("^task_specific|/adam_|global_step", name)]
    assert [name for name in encoder if not weights[f"{name}/adam_m"].any()] == []

    layout = {"packing": False, "gradient_checkpointing": True, "num_cpu_replicas": 2, "output_dir": tmp_path / "two"}
    bertune("--do_train", **job | layout)
    assert support.losses(tmp_path / "two") == pytest.approx(support.losses(run), abs=1e-4)

    bertune(command="export", output_dir=run, export_dir=tmp_path / "hf", format="hf", task_name="classify")
    exported, published = (safetensors.numpy.load_file(x / "model.safetensors") for x in (tmp_path / "hf", model))
    assert exported.keys() == published.keys() - {"mpnet.pooler.dense.weight", "mpnet.pooler.dense.bias"}
    for name in (name for name in exported if not re.search("classifier|position_embeddings", name)):
        np.testing.assert_allclose(exported[name], published[name], atol=3e-3)
    (tmp_path / "hf/bertune.json").unlink()
    texts = [case["text"] for case in cases_of(model)]
    expected = Predictor.load(run, "classify").predict(texts)
    support.assert_close(Predictor.load(tmp_path / "hf").predict(texts), expected)
    bertune(command="export", output_dir=run, export_dir=tmp_path / "onnx", format="onnx", task_name="classify")
    support.assert_close(Predictor.load(tmp_path / "onnx").predict(texts), expected)


@pytest.mark.parametrize("family", ["deberta"])
def test_dropout_that_all_records_share_resumes_exactly(bertune, job, model):
    job |= {"init_checkpoint": model, "save_checkpoints_steps": 2}
    bertune("--do_train", **job)
    weights = support.read_checkpoint(job["output_dir"] / "model.ckpt-4")
    for file in job["output_dir"].glob("model.ckpt-4.*"):
        file.unlink()
    assert "model.ckpt-2." in bertune("--do_train", **job)
    np.testing.assert_equal(support.read_checkpoint(job["output_dir"] / "model.ckpt-4"), weights)


@pytest.mark.long
@pytest.mark.parametrize("family", [Electra, Albert, Mpnet, Deberta, ModernBert])
def test_a_backbone_compiles_in_either_precision_and_resumes_exactly(bertune, job, tmp_path, family):
    fields = {"backbone": family.name, "num_hidden_layers": 2, "local_attention": 6, "position_buckets": 8}
    fields |= {"conv_kernel_size": 3, "embedding_size": 8}
    support.write_json(tmp_path / "config.json", support.small_config().to_dict() | fields)
    vocab = support.write_lines(tmp_path / "vocab.txt", ["<s>", "</s>", *support.VOCAB[1:-1]])
    job |= {"init_checkpoint": None, "bert_config_file": tmp_path / "config.json", "vocab_file": vocab}
    job |= {"save_checkpoints_steps": 2, "log_every_n_steps": 1, "learning_rate": 1e-4}
    bertune("--do_train", **job | {"output_dir": tmp_path / "plain"})
    bertune("--do_train", "--use_xla", **job | {"output_dir": tmp_path / "half", "precision": "bfloat16"})
    bertune("--do_train", "--use_xla", **job)
    for folder, tolerance in ((job["output_dir"], 1e-4), (tmp_path / "half", 0.05)):
        assert support.losses(folder) == pytest.approx(support.losses(tmp_path / "plain"), abs=tolerance)
    weights = support.read_checkpoint(job["output_dir"] / "model.ckpt-4")
    for file in job["output_dir"].glob("model.ckpt-4.*"):
        file.unlink()
    bertune("--do_train", "--use_xla", **job)
    np.testing.assert_equal(support.read_checkpoint(job["output_dir"] / "model.ckpt-4"), weights)


@pytest.mark.parametrize("family", ["modernbert"])
def test_a_short_row_is_not_cut_into_bands_and_gives_the_same(bertune, model):
    check_tokens_and_vectors(bertune, model, max_seq_length=16)


ORIGINAL_NAMES = {
    "electra": {"layer.": "layer_"},
    "albert": {
        "albert_layer_groups.0.albert_layers.0": "transformer.group_0.inner_group_0",
        **{f"attention.{x}": f"attention_1.self.{x}" for x in ("query", "key", "value")},
        "attention.dense": "attention_1.output.dense",
        "attention.LayerNorm": "LayerNorm",
        "ffn.": "ffn_1.intermediate.dense.",
        "ffn_output": "ffn_1.intermediate.output.dense",
        "full_layer_layer_norm": "LayerNorm_1",
        "albert.pooler": "albert.pooler.dense",
        "albert.": "bert.",
    },
}


@pytest.mark.parametrize("family", ORIGINAL_NAMES)
def test_a_tf1_checkpoint_is_told_by_its_variables(bertune, model, family):
    tensors = {}
    for key, value in safetensors.numpy.load_file(model / "model.safetensors").items():
        for theirs, original in ORIGINAL_NAMES[family].items():
            key = key.replace(theirs, original)
        key = re.sub(r"(_embeddings)\.weight", r"\1", key).replace(".", "/")
        key = key.replace("weight", "gamma").replace("bias", "beta") if "LayerNorm" in key else key
        tensors[key.replace("weight", "kernel")] = value.T if key.endswith("weight") else value
    (model / "model.safetensors").unlink()
    support.write_checkpoint(model / "model.ckpt-best", tensors)
    config = support.read_json(model / "config.json") | {"hidden_act": "gelu"}
    (model / "config.json").unlink()
    del config["model_type"], config["architectures"]
    if family == "electra":
        # It was released without a config. This model's heads and epsilon are not the usual ones.
        folder = model / "run"
        flags = {"task_name": "sst-2", "data_dir": support.write_sentiment_folder(model / "data"), "output_dir": folder}
        bertune("--do_train", init_checkpoint=model, num_train_steps=1, train_batch_size=2, **flags)
        found = support.read_json(folder / "bert_config.json")
        assert all(found[x] == config[x] for x in config if x.endswith(("_size", "_layers", "position_embeddings")))
    support.write_json(model / ("albert_config.json" if family == "albert" else "bert_config.json"), config)
    check_tokens_and_vectors(bertune, model)


@pytest.mark.parametrize("family", ["deberta"])
def test_a_sentencepiece_file_alone_is_a_tokenizer(bertune, model):
    published = PublishedTokenizer(model / "tokenizer.json")
    own = PublishedTokenizer(pieces_as_tokenizer_file(model / "spm.model", None, Deberta.tidies_pieces))
    assert own.vocab == published.vocab
    (model / "tokenizer.json").unlink()
    check_tokens_and_vectors(bertune, model)
    (model / "spm.model").write_bytes(b"\xff" * 9)
    flags = {"init_checkpoint": model, "input_file": model / "in", "output_file": model / "out"}
    assert "cannot be read as a SentencePiece model" in bertune(command="extract-features", **flags, status=2)


def test_alberts_sentencepiece_file_gives_the_ids_of_its_tokenizer_json():
    pieces, whole = (
        huggingface_hub.hf_hub_download("albert/albert-base-v2", x) for x in ("spiece.model", "tokenizer.json")
    )
    own = PublishedTokenizer(pieces_as_tokenizer_file(Path(pieces), None, Albert.tidies_pieces))
    texts = ["In 1999, ``Café İzmir'' (a ﬁne one)  cost £5,000 – or [SEP] 他…", " Two\tlines\nhere. ", ""]
    assert own.batch_ids(texts) == PublishedTokenizer(whole).batch_ids(texts)


def test_mpnet_takes_its_own_special_tokens_though_its_vocabulary_has_berts_too():
    tokenizer = FullTokenizer(huggingface_hub.hf_hub_download("sentence-transformers/all-mpnet-base-v2", "vocab.txt"))
    encoder = TextEncoder(tokenizer, 16, special=Mpnet().special_tokens(tokenizer))
    ids = encoder.join(*tokenizer.batch_ids(["a", "b"]))["input_ids"]
    assert tokenizer.convert_ids_to_tokens(ids) == ["<s>", "a", "</s>", "</s>", "b", "</s>"]
    assert Masker(encoder, 0.1, 1, True).mask_token == "<mask>"


@pytest.mark.parametrize(
    ("family", "changes", "flags", "message"),
    [
        ("deberta", {"share_att_key": False}, {}, "share_att_key is False; only True is supported"),
        ("modernbert", {"layer_types": ["sliding_attention"] * 4}, {}, "layer_types must repeat"),
        ("albert", {"inner_group_num": 2}, {}, "inner_group_num is 2"),
        ("albert", {}, {"freeze_layers": 1}, "share their weights"),
        ("mpnet", {}, {"freeze_layers": 3}, "the model has 2"),
    ],
)
def test_what_a_family_cannot_do_is_refused(bertune, job, model, changes, flags, message):
    support.write_json(model / "config.json", support.read_json(model / "config.json") | changes)
    assert message in bertune("--do_train", **job | {"init_checkpoint": model} | flags, status=2)
