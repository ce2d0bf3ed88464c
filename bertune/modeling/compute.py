"""How a network is computed. It is chosen once, for the device, and changes no result but by rounding."""

import enum
from dataclasses import dataclass

from bertune.backbones.config import BertConfig
from bertune.modeling import compiled
from bertune.modeling.fused import FusedKernels, OneDnnHalfKernels, OneDnnKernels
from bertune.modeling.kernels import Kernels
from bertune.modeling.onnx_kernels import OnnxKernels


class Runtime(enum.Enum):
    """What will run the graph."""

    # Anything may, as with an export, so it gets plain operations.
    ANY = enum.auto()
    # It fuses plain operations itself, and no shape may depend on a value.
    XLA = enum.auto()
    # ONNX Runtime, after conversion.
    ONNX = enum.auto()
    # These three run one operation at a time.
    GPU = enum.auto()
    CPU = enum.auto()
    ONEDNN = enum.auto()


@dataclass(frozen=True)
class Compute:
    """Weights, embeddings and heads are in float32, and layer norms and softmax compute in it, in any `precision`.

    No input is longer than `max_seq_length`, if that is known. A record that is longer than `window_length` is
    windows of that many tokens, whose vectors are pooled.
    """

    precision: str = "float32"
    gradient_checkpointing: bool = False
    use_one_hot_embeddings: bool = False
    runtime: Runtime = Runtime.ANY
    max_seq_length: int | None = None
    window_length: int | None = None

    def __post_init__(self) -> None:
        if self.precision not in ("float32", "bfloat16", "float16"):
            raise ValueError(f"precision is {self.precision!r}; it must be float32, bfloat16 or float16.")

    @property
    def fuses_by_hand(self) -> bool:
        if self.precision == "bfloat16":
            return self.runtime in (Runtime.CPU, Runtime.ONEDNN)
        return self.runtime not in (Runtime.ANY, Runtime.XLA) and self.precision == "float32"

    @property
    def compiles_parts(self) -> bool:
        """Whether XLA gets the parts of a step that gain by it. A GPU is run without XLA when its compiler fails."""
        return self.fuses_by_hand and self.runtime is not Runtime.GPU

    def kernels(self, config: BertConfig, is_training: bool) -> Kernels:
        if self.runtime is Runtime.ONNX:
            return OnnxKernels(config)
        if not self.fuses_by_hand:
            return Kernels(config)
        if is_training and self.compiles_parts and config.hidden_size >= compiled.MIN_HIDDEN_SIZE[self.precision]:
            return compiled.CompiledKernels(config, self.precision)
        if is_training or self.runtime is not Runtime.ONEDNN:
            return FusedKernels(config)
        return OneDnnHalfKernels(config) if self.precision == "bfloat16" else OneDnnKernels(config)
