"""Runs TensorFlow 1 programs unchanged. Importing this package calls `activate`."""

import importlib.util

from bertune.errors import InputError

if _absent := [name for name in ("tf_slim", "tf_keras") if importlib.util.find_spec(name) is None]:
    raise InputError(
        f"TensorFlow 1's names need {' and '.join(_absent)}. Run `pip install '.[tf1]'` in bertune's folder."
    )

from bertune.tf1.activation import activate, deactivate

__all__ = ["activate", "deactivate"]

activate()
