"""Llama checkpoints with random weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig

CONTEXT = 8192
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 2048,
}


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    vocab: int
    tied: bool

    @property
    def qkv_weights(self) -> int:
        return self.hidden * (self.hidden + 2 * self.hidden // self.heads * self.kv_heads)

    @property
    def layer_weights(self) -> int:
        return self.qkv_weights + self.hidden * (self.hidden + 3 * self.inner)


SHAPES = {
    # Its rows are whole blocks of every quantized format.
    "tiny": Shape(2, 256, 512, 4, 2, 1000, tied=False),
    "1b": Shape(16, 2048, 8192, 32, 8, 128_256, tied=True),
    "8b": Shape(32, 4096, 14336, 32, 8, 128_256, tied=False),
}


def make(shape: Shape, dtype: torch.dtype, device: torch.device, folder: Path) -> Any:
    """Writes a checkpoint that has no end token, and returns transformers' model of it."""
    settings: dict[str, Any] = {
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.inner,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "vocab_size": shape.vocab,
        "tie_word_embeddings": shape.tied,
        "max_position_embeddings": CONTEXT,
        "rope_parameters": dict(LLAMA_3_ROPE),
        # Llama's own at a width of 4,096. Attention is then sharp enough for a fault to show.
        "initializer_range": 1.28 / shape.hidden**0.5,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(LlamaConfig(**settings), dtype=dtype).eval()
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.uniform_(0.7, 1.3)
    model.save_pretrained(folder, max_shard_size="4GB")
    write_tokenizer(shape.vocab, folder)
    return model


def write_tokenizer(vocab: int, folder: Path) -> None:
    """A byte is the token of its value, and each later token is spelled as its id in brackets."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    stand_ins = iter(range(256, 512))
    pieces = [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]
    pieces += [f"[{token}]" for token in range(256, vocab)]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": "{{ messages[0].content }}"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def token_of(spelling: list[int]) -> int:
    return spelling[0] if len(spelling) == 1 else int(bytes(spelling[1:-1]))
