"""For each line of JSON, loads a SavedModel and prints its outputs. It never imports bertune."""

import json
import sys

import tensorflow as tf

for line in sys.stdin:
    folder, name, inputs = json.loads(line)
    model = tf.saved_model.load(folder)
    specs = model.signatures[name].structured_input_signature[1]
    outputs = model.signatures[name](**{key: tf.constant(inputs[key], spec.dtype) for key, spec in specs.items()})
    assert "bertune" not in sys.modules
    print(json.dumps({key: value.numpy().tolist() for key, value in outputs.items()}), flush=True)
