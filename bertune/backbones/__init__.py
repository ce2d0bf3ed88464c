"""Each family of pre-trained models, as plain data and functions. Importing this does not import TensorFlow."""

from bertune.backbones.albert import Albert
from bertune.backbones.backbone import AttentionKind, Backbone, SpecialTokens, TransformersHead
from bertune.backbones.bert import Bert
from bertune.backbones.deberta import Deberta
from bertune.backbones.distilbert import DistilBert
from bertune.backbones.electra import Electra
from bertune.backbones.gpt2 import Gpt2
from bertune.backbones.grover import Grover
from bertune.backbones.modernbert import ModernBert
from bertune.backbones.mpnet import Mpnet
from bertune.backbones.roberta import Roberta, XlmRoberta

__all__ = [
    "Albert",
    "AttentionKind",
    "Backbone",
    "Bert",
    "Deberta",
    "DistilBert",
    "Electra",
    "Gpt2",
    "Grover",
    "ModernBert",
    "Mpnet",
    "Roberta",
    "SpecialTokens",
    "TransformersHead",
    "XlmRoberta",
]
