"""Tasks, and the registry that finds them by name. Importing this does not import TensorFlow."""

from bertune.data.packing import PaddingInputExample
from bertune.processors import (  # noqa: F401 - importing a task registers it
    generic,
    language_model,
    masked_lm,
    open_qa,
    phrases,
    rank_vectors,
    ranking,
    squad,
    tagging,
    tags,
)
from bertune.processors.base import Featurized, Processor, Window
from bertune.processors.encoding import TextEncoder
from bertune.processors.glue import (
    ColaProcessor,
    MnliProcessor,
    MrpcProcessor,
    QnliProcessor,
    QqpProcessor,
    RteProcessor,
    Sst2Processor,
    StsbProcessor,
    WnliProcessor,
    XnliProcessor,
)
from bertune.processors.inputs import Split, TaskInputs, TaskSetup
from bertune.processors.original import DataProcessor
from bertune.processors.registry import create_processor, register, task_names
from bertune.processors.sentence import ClassificationProcessor, InputExample, RegressionProcessor

__all__ = [
    "ClassificationProcessor",
    "ColaProcessor",
    "DataProcessor",
    "Featurized",
    "InputExample",
    "MnliProcessor",
    "MrpcProcessor",
    "PaddingInputExample",
    "Processor",
    "QnliProcessor",
    "QqpProcessor",
    "RegressionProcessor",
    "RteProcessor",
    "Split",
    "Sst2Processor",
    "StsbProcessor",
    "TaskInputs",
    "TaskSetup",
    "TextEncoder",
    "Window",
    "WnliProcessor",
    "XnliProcessor",
    "create_processor",
    "register",
    "task_names",
]
