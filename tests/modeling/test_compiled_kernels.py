"""Runs of the command with the kernels that wide models get on a CPU. `test_fast_path` checks their mathematics."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertune.data import packing, shapes
from bertune.modeling import compiled
from bertune.pipeline import early_compiling
from tests import support

# XLA writes one such file for each compilation.
COUNT_COMPILATIONS = """
import pathlib, sys
import tensorflow as tf
from bertune.modeling import BertConfig, compiled, dropout_masks

kernels = compiled.CompiledKernels(BertConfig(9, hidden_size=12, intermediate_size=12)).programs

@tf.function(input_signature=[tf.TensorSpec([None, 12])], autograph=False)
def step(x):
    for site in "ab":
        keys = (tf.cast(x[:, :1], tf.uint32), dropout_masks.column_keys(site, 12))
        y = kernels.activate(kernels.add_and_normalize(x, x, x[0], (x[1], x[2]), keys), x[3])
        x = x + tf.gradients(y, x)[0]
    return x

for action in (lambda: kernels.compiler()(16), lambda: step(tf.ones([16, 12])), lambda: step(tf.ones([32, 12]))):
    action()
    print(len(list(pathlib.Path(sys.argv[1]).glob("*.before_optimizations.txt"))))
"""


@pytest.fixture
def any_width(monkeypatch):
    monkeypatch.setattr(compiled, "MIN_HIDDEN_SIZE", {"float32": 1, "bfloat16": 1})


@pytest.mark.slow
def test_all_layers_of_a_step_use_what_was_compiled_early(tmp_path):
    environment = os.environ | {"XLA_FLAGS": f"--xla_dump_to={tmp_path}"}
    printed = subprocess.check_output([sys.executable, "-c", COUNT_COMPILATIONS, tmp_path], env=environment, text=True)
    assert printed.split() == ["4", "4", "8"]


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_the_sizes_compiled_early_are_those_of_the_steps(bertune, job, monkeypatch, any_width, accumulation_steps):
    planned, batches, plan_sizes, pack = [], [], early_compiling._stream_sizes, packing.packed_batch
    monkeypatch.setattr(packing, "packed_batch", lambda *x: batches.append(pack(*x)) or batches[-1])
    monkeypatch.setattr(early_compiling, "_stream_sizes", lambda *x: planned.extend(plan_sizes(*x)) or planned)
    bertune("--do_train", **job | {"num_train_steps": 12}, gradient_accumulation_steps=accumulation_steps)
    assert len(planned) > 1
    assert sorted(planned) == sorted({batch["input_ids"].size for batch in batches})
    assert not any(x.name.startswith("bertune-compiler") for x in threading.enumerate())


@pytest.mark.slow
def test_a_run_has_the_same_losses_with_them_and_on_replicas(bertune, job, tmp_path, request):
    job |= {"log_every_n_steps": 1}
    bertune("--do_train", **job)
    request.getfixturevalue("any_width")
    for replicas in (1, 2):
        bertune("--do_train", **job | {"output_dir": tmp_path / str(replicas), "num_cpu_replicas": replicas})
        assert support.losses(tmp_path / str(replicas)) == pytest.approx(support.losses(job["output_dir"]), abs=1e-5)


@pytest.mark.slow
def test_in_bfloat16_they_stay_close_to_float32(bertune, job, tmp_path, any_width):
    job |= {"log_every_n_steps": 1, "num_train_steps": 8, "warmup_proportion": 0}
    for precision in ("float32", "bfloat16"):
        bertune("--do_train", **job | {"output_dir": tmp_path / precision, "precision": precision})
    exact, rounded = (support.losses(tmp_path / precision) for precision in ("float32", "bfloat16"))
    assert rounded == pytest.approx(exact, abs=0.02) and rounded != exact
    exact, rounded = (support.read_checkpoint(tmp_path / x / "model.ckpt-8") for x in ("float32", "bfloat16"))
    # A first moment is a mean of gradients. That of the keys' bias is nothing but rounding.
    for name in (name for name in exact if name.endswith("adam_m") and "key/bias" not in name):
        assert np.linalg.norm(rounded[name] - exact[name]) < 0.15 * np.linalg.norm(exact[name]), name


@given(st.integers(1, 2**20))
def test_fillers_are_few(tokens):
    fillers = shapes.stream_length(tokens) - tokens
    assert 0 <= fillers < 16 + tokens / 128
    assert (tokens + fillers) % 16 == 0


def test_batches_of_long_records_have_few_sizes():
    tokens = np.random.RandomState(0).randint(20, 513, (2000, 32)).sum(1)
    assert len(set(map(shapes.stream_length, tokens.tolist()))) < 80
