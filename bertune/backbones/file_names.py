"""What the files of a published model are called."""

from pathlib import Path

from bertune import storage

CONFIG_FILE = "config.json"
SAFETENSORS_FILE, SHARD_INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
PICKLE_FILE = "pytorch_model.bin"
# PEFT writes this in the place of a config.
ADAPTER_CONFIG_FILE = "adapter_config.json"

SENTENCE_PIECE_FILES = ("spm.model", "spiece.model", "30k-clean.model")
TOKENIZER_FILES = (
    *("vocab.txt", "tokenizer.json", "vocab.json", "merges.txt", *SENTENCE_PIECE_FILES),
    *("tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"),
)

# Lists the steps of a sentence-transformers model. Only such a model has the other files.
MODULES_FILE = "modules.json"
SENTENCE_MODEL_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")


def shard_names(index_file: Path) -> list[str]:
    """The files that an index spreads the weights over. They lie beside it, whatever folders it names."""
    shards = storage.read_json_object(index_file).get("weight_map", {}).values()
    return sorted({Path(shard).name for shard in shards})
