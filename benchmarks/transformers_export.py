"""Has Transformers load each kind of `hf` export, and compares its tokens and outputs with bertune's.

Run it from the repository, as `python -m benchmarks.transformers_export PEER_PYTHON`. The models train for a few steps
on the tests' made-up data, so that no head is as it was published.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TINY = "google/bert_uncased_L-2_H-128_A-2"
CASES = [
    *((task, TINY) for task in ("mrpc", "multilabel", "regress", "tagging", "squad", "rank", "mlm")),
    *((task, "distilbert/distilbert-base-uncased") for task in ("mrpc", "mlm")),
    *((task, "FacebookAI/roberta-base") for task in ("mrpc", "squad", "mlm")),
    ("mrpc", "FacebookAI/xlm-roberta-base"),
    ("lm", "distilbert/distilgpt2"),
]
TEXTS = ("Who wrote the book?", "A naïve reader in Oslo said it was Ada.")
TOLERANCE = 1e-4


def peer(folder: str, task: str, texts: str, ids: str) -> None:
    import torch
    import transformers

    name = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    model, loading = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(*json.loads(texts), return_tensors="pt")
    if task == "lm":
        # bertune reads a document after an end token.
        inputs = {"input_ids": torch.tensor([[model.config.bos_token_id, *inputs["input_ids"][0]]])}
    tokens = inputs["input_ids"][0].tolist()
    inputs = {**inputs, "input_ids": torch.tensor([json.loads(ids)])}
    found = model.eval()(**inputs)
    logits = (found.start_logits if task == "squad" else found.logits)[0].detach()
    values = (
        logits
        if task in ("regress", "rank", "squad")
        else logits.sigmoid()
        if task == "multilabel"
        else logits.softmax(-1)
    )
    values = values.max(-1).values if task in ("lm", "mlm") else values
    print(json.dumps({"class": name, "ids": tokens, "values": values.tolist(), "missing": [*loading["missing_keys"]]}))


def compare(peer_python: str, task: str, model: str, folder: Path) -> float:
    import numpy as np

    from bertune import Predictor
    from bertune.cli import main
    from tests.task_data import write_task

    flags = [f"--task_name={task}", f"--data_dir={write_task(task, folder / 'data')}", f"--init_checkpoint={model}"]
    assert not main(
        ["run", "--do_train", "--num_train_steps=2", "--train_batch_size=4", f"--output_dir={folder / 'run'}", *flags]
    )
    assert not main(["export", f"--output_dir={folder / 'run'}", f"--export_dir={folder / 'hf'}", "--format=hf"])
    predictor = Predictor.load(folder / "run")
    texts = TEXTS if len(predictor.fields[None]) == 2 else TEXTS[1:]
    (prepared,) = predictor.prepare([texts if len(texts) == 2 else texts[0]])
    (record,), (outputs,) = prepared.records, predictor._outputs(prepared.records)
    command = [peer_python, __file__, "--peer", folder / "hf", task, json.dumps(texts), json.dumps(record["input_ids"])]
    theirs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    is_read = np.array(record.get("is_target", 1), bool)
    unmasked = np.where(is_read, record["target_ids"], record["input_ids"]) if task == "mlm" else record["input_ids"]
    assert theirs["ids"] == list(unmasked) and not theirs["missing"], theirs
    names = ("probabilities", "token_probabilities", "start_logits", "logits", "predicted_probabilities")
    ours = next((outputs[name] for name in names if name in outputs), None)
    ours = [predictor.answer([prepared])[0]["value"]] if ours is None else ours[: len(theirs["values"])]
    gap = float(np.abs(np.subtract(ours, theirs["values"]) * is_read).max())
    print(f"| {task} | {model} | {theirs['class']} | {gap:.1e} |", flush=True)
    return gap


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        peer(*sys.argv[2:])
    else:
        print("| Task | Model | Class | Largest difference |\n|---|---|---|---|")
        gaps = []
        for case in CASES:
            with tempfile.TemporaryDirectory() as scratch:
                gaps.append(compare(sys.argv[1], *case, Path(scratch)))
        sys.exit(max(gaps) > TOLERANCE)
