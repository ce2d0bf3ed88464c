"""Has Transformers load each kind of `hf` export, and compares its tokens and outputs with bertune's.

Run it from the repository, as `python -m benchmarks.transformers_export PEER_PYTHON [FOLDER]`. The models train for a
few steps on the tests' made-up data, so that no head is as it was published. FOLDER has a small model of each of
`FAMILIES`. With LoRA, PEFT puts the adapters on the model that the run started from.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

TINY = "google/bert_uncased_L-2_H-128_A-2"
LORA = "--lora_rank=2"
CASES = [
    *((task, TINY) for task in ("mrpc", "multilabel", "regress", "tagging", "squad", "rank", "mlm")),
    *((task, "distilbert/distilbert-base-uncased") for task in ("mrpc", "mlm")),
    *((task, "FacebookAI/roberta-base") for task in ("mrpc", "squad", "mlm")),
    ("mrpc", "FacebookAI/xlm-roberta-base"),
    ("lm", "distilbert/distilgpt2"),
    ("mrpc", "sentence-transformers/all-mpnet-base-v2"),
    ("embed", TINY),
    *((task, TINY, LORA) for task in ("mrpc", "squad", "embed")),
    ("lm", "distilbert/distilgpt2", LORA),
]
FAMILIES = ("electra", "albert", "mpnet", "deberta", "modernbert")
TEXTS = ("Who wrote the book?", "A naïve reader in Oslo said it was Ada.")
TOLERANCE = 1e-4


def peer(folder: str, task: str, texts: str, ids: str, base: str) -> dict:
    import torch
    import transformers

    if task == "embed" and not base:
        from sentence_transformers import SentenceTransformer

        model, texts = SentenceTransformer(folder), json.loads(texts)
        found = {"ids": model.tokenizer(texts[0])["input_ids"], "values": model.encode(texts)[0].tolist()}
        return {"class": "SentenceTransformer", "missing": [], **found}
    name = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, loading = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    missing = [key for key in loading["missing_keys"] if task != "embed" or "pooler" not in key]
    if base:
        import peft

        start = getattr(transformers, name).from_pretrained(base, config=model.config, ignore_mismatched_sizes=True)
        model, name = peft.PeftModel.from_pretrained(start, Path(folder).with_name("peft")), f"PEFT on {name}"
        # PEFT's own wrapper for questions does not pass the segment ids on.
        model = model.get_base_model()
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*json.loads(texts), return_tensors="pt")
    if task == "lm":
        # bertune reads a document after an end token.
        inputs = {"input_ids": torch.tensor([[model.config.bos_token_id, *inputs["input_ids"][0]]])}
    tokens = inputs["input_ids"][0].tolist()
    # A tagger tokenizes word by word, which only with WordPiece gives the tokens of the running text.
    inputs = {**({} if task == "tagging" else inputs), "input_ids": torch.tensor([json.loads(ids)])}
    found = model.eval()(**inputs)
    if task == "embed":
        found.logits = torch.nn.functional.normalize(found.last_hidden_state.mean(1))
    logits = (found.start_logits if task == "squad" else found.logits)[0].detach()
    values = (
        logits
        if task in ("regress", "rank", "squad", "embed")
        else logits.sigmoid()
        if task == "multilabel"
        else logits.softmax(-1)
    )
    values = values.max(-1).values if task in ("lm", "mlm") else values
    return {"class": name, "ids": tokens, "values": values.tolist(), "missing": missing}


def compare(ask: Callable, folder: Path, task: str, model: str, *more: str) -> float:
    import numpy as np

    from bertune import Predictor
    from bertune.cli import main
    from tests.task_data import write_task

    flags = [f"--task_name={task}", f"--data_dir={write_task(task, folder / 'data')}", f"--init_checkpoint={model}"]
    assert not main(
        [
            "run",
            "--do_train",
            "--recipe=none",
            "--num_train_steps=2",
            "--train_batch_size=4",
            f"--output_dir={folder / 'run'}",
            *flags,
            *more,
        ]
    )
    for kind in ("hf", "peft")[: 1 + len(more)]:
        assert not main(["export", str(folder / "run"), f"--export_dir={folder / kind}", f"--format={kind}"])
    predictor = Predictor.load(folder / "run")
    texts = TEXTS if len(predictor.fields[None]) == 2 else TEXTS[1:]
    (prepared,) = predictor.prepare([texts if len(texts) == 2 else texts[0]])
    (record,), (outputs,) = prepared.records, predictor._outputs(prepared.records)
    theirs = ask(str(folder / "hf"), task, json.dumps(texts), json.dumps(record["input_ids"]), model * len(more))

    is_read = np.array(record.get("is_target", 1), bool)
    unmasked = np.where(is_read, record["target_ids"], record["input_ids"]) if task == "mlm" else record["input_ids"]
    assert theirs["ids"] == list(unmasked) or (task == "tagging" and model != TINY), theirs
    assert not theirs["missing"], theirs
    names = ("probabilities", "token_probabilities", "start_logits", "logits", "predicted_probabilities", "vectors")
    ours = next((outputs[name] for name in names if name in outputs), None)
    ours = [predictor.answer([prepared])[0]["value"]] if ours is None else ours[: len(theirs["values"])]
    gap = float(np.abs(np.subtract(ours, theirs["values"]) * is_read).max())
    print(f"| {task} | {Path(model).name} | {theirs['class']} | {gap:.1e} |", flush=True)
    return gap


def with_convolution(model: Path, folder: Path) -> str:
    """A copy of a DeBERTa-v3 with the convolution of v2."""
    import numpy as np
    import safetensors.numpy

    shutil.copytree(model, folder, copy_function=shutil.copyfile)
    config, tensors = (
        json.loads((model / "config.json").read_text()),
        safetensors.numpy.load_file(model / "model.safetensors"),
    )
    size, chance = config["hidden_size"], np.random.RandomState(0)
    shapes = {
        "conv.weight": (size, size, 3),
        **dict.fromkeys(("conv.bias", "LayerNorm.weight", "LayerNorm.bias"), (size,)),
    }
    tensors |= {f"deberta.encoder.conv.{name}": np.float32(chance.randn(*x) / 3) for name, x in shapes.items()}
    folder.chmod(0o755)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"conv_kernel_size": 3, "conv_act": "gelu"}))
    return str(folder)


def compare_all(peer_python: str, families: Path | None, scratch: Path) -> list[float]:
    cases = list(CASES)
    if families:
        cases += [(task, str(families / x)) for x in FAMILIES for task in ("mrpc", "tagging", "squad", "mlm")]
        cases += [("mrpc", str(families / name), LORA) for name in FAMILIES]
        cases += [("mrpc", with_convolution(families / "deberta", scratch / "deberta-with-convolution"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([peer_python, __file__, "--peer"], **pipes) as process:

        def ask(*arguments: str) -> dict:
            print(json.dumps(arguments), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        print("| Task | Model | Class | Largest difference |\n|---|---|---|---|")
        gaps = []
        for case in cases:
            with tempfile.TemporaryDirectory() as folder:
                gaps.append(compare(ask, Path(folder), *case))
        return gaps


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        for line in sys.stdin:
            print(json.dumps(peer(*json.loads(line))), flush=True)
    else:
        with tempfile.TemporaryDirectory() as work:
            sys.exit(max(compare_all(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else None, Path(work))) > TOLERANCE)
