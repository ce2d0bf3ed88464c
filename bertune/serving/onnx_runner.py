"""Turns records into a model's outputs with ONNX Runtime."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bertune.data.features import Feature, Record
from bertune.data.record_arrays import Columns
from bertune.errors import InputError
from bertune.runs.model_source import Origin


def padded_inputs(records: Sequence[Record], features: Sequence[Feature]) -> dict[str, Any]:
    columns = Columns.of_records(records, features)
    is_real = np.arange(columns.lengths.max()) < columns.lengths[:, None]
    batch = {**columns.values, "input_mask": is_real.astype(np.int32)}
    for feature in (x for x in features if x.per_token):
        batch[feature.name] = np.zeros(is_real.shape, feature.dtype)
        batch[feature.name][is_real] = columns.values[feature.name]
    return batch


class OnnxRunner:
    def __init__(self, origin: Origin, shares_cores: bool = False) -> None:
        assert origin.pretrained and origin.parent_run
        path, facts = origin.pretrained.weights, origin.parent_run.content
        try:
            import onnxruntime
        except ImportError:
            raise InputError(f"{path}: needs ONNX Runtime. Run: pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # 0 is a thread for each core. ONNX Runtime does not see a container's limit.
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        # Threads that spin between operations answer one caller sooner, and take the cores from a server's others.
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(not shares_cores)))
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            self._features = [Feature(**x | {"shape": tuple(x["shape"])}) for x in facts["onnx"]["features"]]
        except Exception as error:  # The library's errors share no base class.
            raise InputError(f"{path}: is damaged or incomplete ({str(error)[-200:]}). Export it again.") from None
        self._inputs = [x.name for x in self._session.get_inputs()]
        self._outputs = [x.name for x in self._session.get_outputs()]

    def __call__(self, records: Sequence[Record]) -> Mapping[str, Any]:
        """Arrays that have a row for each record. The graph takes no labels, so its `loss` only tells of a NaN."""
        batch = padded_inputs(records, self._features)
        found = self._session.run(None, {name: batch[name] for name in self._inputs})
        nothing = sum(values.reshape(len(records), -1).sum(1) for values in found) * 0.0
        return dict(zip(self._outputs, found, strict=True)) | {"loss": nothing}
