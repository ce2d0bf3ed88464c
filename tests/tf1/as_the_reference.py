"""Google's `run_classifier.py` with what the reference run had: no dropout, no shuffle, and one-hot embeddings.

It logs each loss. Where HOLD_AT names a step, it waits there to be killed.
"""

import os
import time

import tensorflow as tf
from bert import run_classifier


class LossLog(tf.train.SessionRunHook):
    def before_run(self, run_context):
        return tf.train.SessionRunArgs(["global_step", "loss"])

    def after_run(self, run_context, run_values):
        step, loss = run_values.results
        tf.logging.info("The loss of step %d is %.8f", step, loss)
        if str(step) == os.environ.get("HOLD_AT"):
            time.sleep(600)


def model_fn_builder(build=run_classifier.model_fn_builder, **arguments):
    return build(**arguments | {"use_one_hot_embeddings": True})


def train(self, train=tf.contrib.tpu.TPUEstimator.train, **arguments):
    return train(self, hooks=[LossLog()], **arguments)


tf.nn.dropout = lambda x, **_: x
tf.data.TFRecordDataset.repeat = lambda self, repeat=tf.data.TFRecordDataset.repeat: unshuffled(repeat(self))
run_classifier.model_fn_builder = model_fn_builder
tf.contrib.tpu.TPUEstimator.train = train


def unshuffled(dataset):
    dataset.shuffle = lambda **_: dataset
    return dataset


tf.app.run(run_classifier.main)
