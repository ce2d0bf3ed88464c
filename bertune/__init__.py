"""Fine-tune BERT the google-research/bert way, on today's TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bertune.api.estimators import TextClassifier, TextRegressor, TokenTagger
    from bertune.api.fitting import fit
    from bertune.serving.predictor import Predictor

__all__ = ["Predictor", "TextClassifier", "TextRegressor", "TokenTagger", "fit"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported late, so that `bertune --help` does not load TensorFlow.
    if name in __all__:
        home = {"Predictor": "serving.predictor", "fit": "api.fitting"}.get(name, "api.estimators")
        return getattr(importlib.import_module(f"bertune.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
