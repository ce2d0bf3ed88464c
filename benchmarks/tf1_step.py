"""A training step of Google's unchanged `run_classifier.py`: under the launcher, and in a plain session.

Both get the script's own `model_fn` and `input_fn`, with random weights and records. Each round runs each side in a
process of its own. It needs the `dev` extra: python benchmarks/tf1_step.py
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Layers, width, and the steps that are timed.
MODELS = {"BERT-Tiny": (2, 128, 40), "BERT-Small": (4, 512, 10)}
SIDES = ("launcher", "session")
BATCH_SIZE, LENGTH, UNTIMED_STEPS = 16, 128, 3


def seconds_a_step(side, model, folder):
    """Runs under `bertune tf1`, which the session's side needs for the old names alone."""
    import numpy as np
    import tensorflow as tf
    from bert import modeling, run_classifier

    layers, width, steps = MODELS[model]
    config = modeling.BertConfig(30522, width, layers, width // 64, width * 4, type_vocab_size=2)
    with tf.python_io.TFRecordWriter(records := str(folder / "train.tf_record")) as writer:
        for ids in np.random.RandomState(0).randint(30522, size=[256, LENGTH]):
            lists = {"input_ids": ids, "input_mask": ids * 0 + 1, "segment_ids": ids * 0, "label_ids": ids[:1] % 2}
            features = {name: {"int64_list": {"value": x}} for name, x in (lists | {"is_real_example": [1]}).items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    model_fn = run_classifier.model_fn_builder(config, 2, None, 5e-5, 1000, 100, False, False)
    input_fn, times = run_classifier.file_based_input_fn_builder(records, LENGTH, True, True), []

    class Clock(tf.train.SessionRunHook):
        def after_run(self, run_context, run_values):
            times.append(time.perf_counter())

    if side == "launcher":
        run_config = tf.contrib.tpu.RunConfig(model_dir=str(folder), save_checkpoints_steps=1000)
        estimator = tf.contrib.tpu.TPUEstimator(model_fn, config=run_config, use_tpu=False, train_batch_size=BATCH_SIZE)
        estimator.train(input_fn, [Clock()], max_steps=UNTIMED_STEPS + steps)
    else:
        spec = model_fn(input_fn({"batch_size": BATCH_SIZE}).make_one_shot_iterator().get_next(), None, "train", {})
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            for _ in range(UNTIMED_STEPS + steps):
                session.run([spec.train_op, spec.loss])
                times.append(time.perf_counter())
    return (times[-1] - times[UNTIMED_STEPS - 1]) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=SIDES, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.side:
        with tempfile.TemporaryDirectory() as folder:
            print(seconds_a_step(flags.side, flags.models[0], Path(folder)))
        return
    print("| Model | Launcher, ms | Session, ms | Ratio, and its range |\n|---|---|---|---|")
    for model in flags.models:
        seconds = {side: [] for side in SIDES}
        for number in range(flags.rounds):
            for side in SIDES[:: -1 if number % 2 else 1]:
                command = [sys.executable, "-m", "bertune", "tf1", __file__, f"--side={side}", f"--models={model}"]
                seconds[side].append(float(subprocess.check_output(command, stderr=subprocess.DEVNULL)))
        ratios = sorted(ours / theirs for ours, theirs in zip(*seconds.values(), strict=True))
        medians = " | ".join(f"{statistics.median(own) * 1000:,.0f}" for own in seconds.values())
        print(
            f"| {model} | {medians} | {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
