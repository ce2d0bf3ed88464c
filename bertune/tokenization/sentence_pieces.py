"""A SentencePiece model, as a `tokenizer.json` with BERT's template."""

import re
from pathlib import Path

from google.protobuf.message import DecodeError
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from bertune import storage
from bertune.errors import InputError
from bertune.storage.scratch import scratch_folder
from bertune.tokenization.casing import vocab_is_lower_case
from bertune.tokenization.vocab import MAX_VOCAB_BYTES

_REMEDY = "Give the spm.model, spiece.model or tokenizer.json that came with the model."
_UNLIKELY = -100


def pieces_as_tokenizer_file(model_file: Path, lower_case: bool | None, tidies: bool) -> Path:
    """ALBERT `tidies` its text: it drops accents, straightens quotation marks, and keeps a comma from its number."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()
    try:
        with model_file.open("rb") as file:
            model.ParseFromString(file.read(MAX_VOCAB_BYTES))
    except (DecodeError, OSError):
        raise InputError(f"{model_file}: cannot be read as a SentencePiece model. {_REMEDY}") from None
    scores = {x.piece: x.score + _UNLIKELY * bool(tidies and re.search(r"\d,$", x.piece)) for x in model.pieces}
    # Models without these, such as XLM-RoBERTa, number the pieces otherwise than the file does.
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM or not {"[CLS]", "[SEP]"} <= scores.keys():
        raise InputError(f"{model_file}: is not a unigram model with [CLS] and [SEP] among its pieces. {_REMEDY}")

    steps: list[normalizers.Normalizer] = []
    if tidies:
        steps += [normalizers.Replace(Regex("``|''"), '"'), normalizers.NFKD(), normalizers.StripAccents()]
    if vocab_is_lower_case(scores) if lower_case is None else lower_case:
        steps.append(normalizers.Lowercase())
    if characters := model.normalizer_spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(characters))
    tokenizer = Tokenizer(models.Unigram(list(scores.items()), model.trainer_spec.unk_id, False))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.decoder = decoders.Metaspace()
    # DeBERTa's [MASK] is no piece, and gets the id after the last.
    tokenizer.add_special_tokens([*(x.piece for x in model.pieces if x.type in (x.CONTROL, x.UNKNOWN)), "[MASK]"])
    ends = [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]", pair="[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=ends
    )
    path = scratch_folder() / storage.value_digest([str(model_file.resolve()), lower_case])[:16] / "tokenizer.json"
    storage.write_lines(path, [tokenizer.to_str()])
    return path
