"""Each side of the benchmark of serving, from texts to labels. All but ours need PyTorch and Transformers."""

import json
import sys
import time
from pathlib import Path

BATCH_SIZE, MAX_LENGTH = 32, 128


def sorted_batches(folder, tensors, classify):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    names = json.loads((folder / "config.json").read_text())["id2label"]

    def predict(texts):
        encoded, labels = tokenizer(texts, truncation=True, max_length=MAX_LENGTH), [None] * len(texts)
        order = sorted(range(len(texts)), key=lambda number: len(encoded["input_ids"][number]))
        for start in range(0, len(order), BATCH_SIZE):
            numbers = order[start : start + BATCH_SIZE]
            batch = {name: [rows[number] for number in numbers] for name, rows in encoded.items()}
            logits = classify(tokenizer.pad(batch, return_tensors=tensors))
            for number, best in zip(numbers, logits.argmax(1).tolist(), strict=True):
                labels[number] = names[str(best)]
        return labels

    return predict


def with_transformers(folder):
    import torch
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    return sorted_batches(folder, "pt", torch.inference_mode()(lambda batch: model(**batch).logits))


def with_onnx_runtime(folder, is_fused=False):
    """Exported from PyTorch and quantized by channel. If `is_fused`, the optimizer for transformers comes between."""
    import onnx
    import onnxruntime
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager").eval()
    names, path = ["input_ids", "attention_mask", "token_type_ids"], str(folder / f"peer-{is_fused}.onnx")
    axes = {name: {0: "batch", 1: "length"} for name in names}
    example = tuple(torch.ones(2, 8, dtype=torch.long) for _ in names)
    torch.onnx.export(model, example, path, input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False)
    if is_fused:
        optimize_model(path, "bert", model.config.num_attention_heads, model.config.hidden_size).save_model_to_file(
            path
        )
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(path, path, per_channel=True, reduce_range=True, extra_options=options)
    session = onnxruntime.InferenceSession(path)
    return sorted_batches(folder, "np", lambda batch: session.run(None, dict(batch))[0])


def with_bertune(folder):
    from bertune import Predictor

    predictor = Predictor.load(folder)
    return lambda texts: [answer["label"] for answer in predictor.predict(texts)]


SIDES = {
    "bertune": with_bertune,
    "transformers": with_transformers,
    "onnx": with_onnx_runtime,
    "fused": lambda folder: with_onnx_runtime(folder, is_fused=True),
}

if __name__ == "__main__":
    # Each line of input is a list of calls, and each line of output their seconds and labels.
    replies, sys.stdout = sys.stdout, sys.stderr
    predict = SIDES[sys.argv[1]](Path(sys.argv[2]))
    for line in sys.stdin:
        calls, began = json.loads(line), time.perf_counter()
        labels = [label for texts in calls for label in predict(texts)]
        print(json.dumps([time.perf_counter() - began, labels]), file=replies, flush=True)
