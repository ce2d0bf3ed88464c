"""Who gets the stand-in, what it supplies, and what it says of the rest."""

import itertools
import runpy
import sys

import numpy as np
import pytest
import scipy.special

from bertune.cli import main
from tests import support


def test_the_manuals_notebook_example_runs(tf, tmp_path):
    (tmp_path / "example.py").write_text(support.programs("tf1.md")[0])
    assert abs(runpy.run_path(str(tmp_path / "example.py"))["rows"]).tolist() == [pytest.approx([1, 1], abs=1e-3)]


def test_every_style_of_import_gives_the_same_names(tf):
    import tensorflow.compat.v1 as v1
    import tensorflow.contrib.slim as slim
    import tensorflow_hub as hub
    from tensorflow.compat.v1 import estimator
    from tensorflow.contrib import tpu
    from tensorflow.contrib.tpu.python.tpu import tpu_config
    from tensorflow.core.framework import graph_pb2

    assert v1 is tf
    assert (tf.__version__, tf.VERSION) == ("1.15.5", "1.15.5")
    assert tpu.TPUEstimator is estimator.tpu.TPUEstimator
    assert tpu_config.RunConfig is estimator.RunConfig
    assert slim.layer_norm is tf.contrib.layers.layer_norm
    assert graph_pb2.GraphDef is tf.GraphDef
    assert (
        tf.contrib.cluster_resolver.TPUClusterResolver
        is sys.modules["tensorflow"].distribute.cluster_resolver.TPUClusterResolver
    )
    assert issubclass(estimator.SessionRunHook, tf.train.SessionRunHook)
    assert estimator.SessionRunArgs is tf.train.SessionRunArgs
    assert list(estimator.export.ServingInputReceiver(1, 2).features) == ["feature"]
    assert isinstance(tf.train.AdamOptimizer(), tf.train.Optimizer)
    with pytest.raises(AttributeError, match="checkpoint as init_checkpoint"):
        hub.Module("folder")


def test_tensorflow_and_installed_libraries_see_no_change(activate, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    for name in ("modern_library", "old_library"):
        (folder / f"{name}.py").write_text("import tensorflow as tf")
        monkeypatch.delitem(sys.modules, name, raising=False)
    tf = activate(packages="old_library")
    import modern_library
    import old_library

    assert old_library.tf is tf
    real = modern_library.tf
    assert real is sys.modules["tensorflow"]
    tf.nn.dropout = None
    assert real.compat.v1.nn.dropout is not None
    assert real.__version__.startswith("2.")
    assert not hasattr(real, "contrib")
    assert real.keras.__version__.startswith("3.")


def test_a_missing_name_is_still_an_attribute_or_import_error(tf):
    assert not hasattr(tf.contrib, "cudnn_rnn")
    with pytest.raises(ImportError, match=r"test_names.py:\d+: tf.contrib.opt is not supplied. Use an optimizer of"):
        from tensorflow.contrib import opt  # noqa: F401


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("tf.contrib.cudnn_rnn.CudnnLSTM(1, 8)", "tf.contrib.cudnn_rnn is not supplied. Use tf.contrib.rnn.LSTMCell"),
        ("from tensorflow.contrib.distribute import Mirrored", "tf.contrib.distribute is not supplied. Leave the"),
        ("tf.data.Dataset.range(3).map(lambda x: tf.contrib.image.rotate(x))", "tf.contrib.image is not supplied."),
        ("tf.layers.dens", "tf.layers.dens is not supplied. Did you mean 'dense'?"),
    ],
)
def test_a_missing_name_gets_one_message_from_a_run_and_from_the_check(tf, tmp_path, capsys, monkeypatch, line, said):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", [*sys.path])
    script = support.write_lines(tmp_path / "train.py", ["import tensorflow as tf", "print('It ran.')", line])
    assert main(["tf1", "--check", str(tmp_path)]) == 2
    (found,) = capsys.readouterr().out.splitlines()
    assert found.startswith(f"{script}:3: {said}")
    assert main(["tf1", str(script)]) == 2
    assert capsys.readouterr().err == f"Error: {found}\n"


def test_the_check_follows_aliases_and_names_what_it_cannot_read(tf, tmp_path, capsys):
    lines = [
        "import tensorflow.compat.v1 as t",
        "from tensorflow import contrib",
        "rnn = contrib.rnn",
        "rnn.LSTMCell.x",
    ]
    support.write_lines(tmp_path / "a.py", [*lines, "rnn.NASCell, t.estimator.DNNClassifier", "other.contrib.x"])
    support.write_lines(tmp_path / "b.py", ["", "print 'old'"])
    for name in ("pyvenv.cfg", "c.py"):
        support.write_lines(tmp_path / "venv" / name, ["import tensorflow.nothing"])
    assert main(["tf1", f"--check={tmp_path}"]) == 2
    found = [line.removeprefix(f"{tmp_path}/").split(" is not")[0] for line in capsys.readouterr().out.splitlines()]
    assert found == ["a.py:5: tf.contrib.rnn.NASCell", "a.py:5: tf.estimator.DNNClassifier", "b.py:2:"]


def test_the_check_passes_googles_scripts(tf, capsys):
    import bert

    assert main(["tf1", "--check", bert.__path__[0]]) == 2
    files = {line.split(":")[0].rpartition("/")[2] for line in capsys.readouterr().out.splitlines()}
    assert files == {"run_classifier_with_tfhub.py"}


def test_a_script_gets_its_own_arguments_and_neighbours(tf, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", [*sys.path])
    support.write_lines(tmp_path / "its_neighbour.py", ["import tensorflow as tf"])
    lines = ["import sys, its_neighbour", "print(__name__, its_neighbour.tf.VERSION, *sys.argv[1:])"]
    script = support.write_lines(tmp_path / "train.py", lines)
    assert main(["tf1", "--precision", "bfloat16", str(script), "--help", "-m", "--seed=1"]) == 0
    assert capsys.readouterr().out == "__main__ 1.15.5 --help -m --seed=1\n"
    for arguments in ([], ["-m"], ["-m", "no.such"], ["nothing.py"], ["--unknown", str(script)], ["--check=.", "a.py"]):
        assert main(["tf1", *arguments]) == 2
        assert capsys.readouterr().err.count("\n") == 1


def test_the_crf_agrees_with_trying_every_path(tf):
    random, crf = np.random.RandomState(0), tf.contrib.crf
    for width, lengths in ((4, [4, 2, 1, 0]), (1, [1, 0])):
        scores, transitions = random.randn(len(lengths), width, 3), random.randn(3, 3)
        tags = np.where(np.arange(width) < np.c_[lengths], random.randint(3, size=[len(lengths), width]), -1)
        with tf.Session() as session:
            likelihoods = session.run(crf.crf_log_likelihood(scores, tags, lengths, tf.constant(transitions))[0])
            decoded, best_scores = session.run(crf.crf_decode(scores, transitions, lengths))
        assert (likelihoods[-1], decoded[-1].tolist()) == (0, [0] * width)
        for row, length in enumerate(lengths[:-1]):
            paths = {
                path: scores[row, range(length), path].sum() + sum(transitions[x] for x in itertools.pairwise(path))
                for path in itertools.product(range(3), repeat=length)
            }
            best = max(paths, key=paths.get)
            expected = paths[tuple(tags[row, :length])] - scipy.special.logsumexp(list(paths.values()))
            assert (likelihoods[row], best_scores[row]) == pytest.approx((expected, paths[best]))
            assert decoded[row].tolist() == [*best, *[0] * (width - length)]
            assert crf.viterbi_decode(scores[row, :length], transitions) == (list(best), pytest.approx(paths[best]))


def test_stacked_lstms_have_their_old_variable_names(tf):
    cells = [[tf.contrib.rnn.LSTMBlockCell(3) for _ in range(2)] for _ in range(2)]
    outputs, *_ = tf.contrib.rnn.stack_bidirectional_dynamic_rnn(*cells, tf.ones([1, 4, 2]), dtype=tf.float32)
    shapes = {variable.op.name: variable.shape.as_list() for variable in tf.global_variables()}
    assert shapes["stack_bidirectional_rnn/cell_1/bidirectional_rnn/bw/lstm_cell/kernel"] == [9, 12]
    assert outputs.shape.as_list() == [1, 4, 6]


def test_sequence_loss_is_a_weighted_mean(tf):
    logits = np.log([[[0.5, 0.5], [0.25, 0.75], [0.9, 0.1]]])
    loss = tf.contrib.seq2seq.sequence_loss(logits, [[0, 0, 1]], np.array([[1.0, 1.0, 0.0]]))
    with tf.Session() as session:
        assert session.run(loss) == pytest.approx(np.log(8) / 2)


def test_contrib_data_interleaves_and_batches(tf):
    dataset = tf.data.Dataset.range(2).apply(
        tf.contrib.data.parallel_interleave(lambda n: tf.data.Dataset.range(n, 2), 2)
    )
    batch = dataset.apply(tf.contrib.data.map_and_batch(lambda x: x + 1, 3)).make_one_shot_iterator().get_next()
    with tf.Session() as session:
        assert session.run(batch).tolist() == [1, 2, 2]


def test_hparams_keep_their_types(tf):
    hparams = tf.contrib.training.HParams(rate=0.1, sizes=[1], name="a", is_deep=True)
    hparams.parse("rate=1, sizes=[4,2],name=b,is_deep=false").parse_json('{"name": "c"}').add_hparam("seed", 3)
    assert hparams.to_json() == '{"rate": 1.0, "sizes": [4, 2], "name": "c", "is_deep": false, "seed": 3}'
    for text in ("rat=1", "rate", "is_deep=maybe"):
        with pytest.raises(ValueError, match=r"rat|maybe"):
            hparams.parse(text)
