"""Reads a checkpoint as the original does: BERT's variables by their names, and nothing else."""

import numpy as np
import tensorflow as tf

from bertune.modeling import BertConfig, BertModel
from bertune.tokenization import FullTokenizer
from tests import support


def plain_outputs(prefix, texts):
    """[texts, outputs] of its classifier."""
    tensors, tokenizer = support.read_checkpoint(prefix), FullTokenizer(prefix.with_name("vocab.txt"))
    config = BertConfig.from_json_file(prefix.with_name("bert_config.json"))

    def stored(next_creator, **arguments):
        return next_creator(**arguments | {"initial_value": tensors[arguments["name"]]})

    pooled = []
    for text in texts:
        ids = tokenizer.convert_tokens_to_ids(["[CLS]", *tokenizer.tokenize(text), "[SEP]"])
        with tf.variable_creator_scope(stored):
            pooled.append(BertModel(config, False, tf.constant([ids]), scope="bert").get_pooled_output()[0])
    return np.stack(pooled) @ tensors["output_weights"].T + tensors["output_bias"]
