"""The workloads of `sconce bench`, and the most that a machine could do on each."""

from dataclasses import dataclass
from pathlib import Path

from gguf import GGUFReader


@dataclass(frozen=True)
class Workload:
    sequences: int
    prompt: int
    # New tokens for each sequence. With none, the prompt is timed.
    generated: int

    @property
    def timed_tokens(self) -> int:
        return self.sequences * (self.generated or self.prompt)


WORKLOADS = {
    "prefill_512": Workload(1, 512, 0),
    "prefill_4096": Workload(1, 4096, 0),
    "decode_1": Workload(1, 32, 64),
    "decode_1_at_4096": Workload(1, 4096, 32),
    "decode_16": Workload(16, 128, 32),
}


class Shape:
    """What a GGUF file with tied embeddings costs to run."""

    def __init__(self, path: Path) -> None:
        reader = GGUFReader(path)
        tensors = {tensor.name: tensor for tensor in reader.tensors}
        self.weight_bytes = sum(int(tensor.n_bytes) for tensor in tensors.values())
        self.output_weights = int(tensors["token_embd.weight"].n_elements)
        self.layer_weights = sum(int(t.n_elements) for t in tensors.values()) - self.output_weights
        queries, keys = (
            sum(int(tensor.shape[1]) for name, tensor in tensors.items() if part in name)
            for part in ("attn_q.", "attn_k.")
        )
        self.products_per_position = 2 * queries
        self.kv_bytes_per_position = 4 * keys
        self.is_float = tensors["token_embd.weight"].tensor_type.name in ("F16", "BF16")

    def ceiling(self, workload: Workload, limits: dict[str, float]) -> tuple[float, str]:
        """Tokens per second if only memory, or only arithmetic, took time; and which it is."""
        weights, context, read = self.layer_weights, workload.prompt / 2, 0.0
        if workload.generated:
            weights += self.output_weights
            context = workload.prompt + workload.generated / 2
            read = self.weight_bytes / workload.sequences + context * self.kv_bytes_per_position
        arithmetic = weights / limits["float" if self.is_float else "int8"]
        arithmetic += context * self.products_per_position / limits["float"]
        nanoseconds, bound = max((arithmetic, "arithmetic"), (read / limits["bytes"], "memory"))
        return 1e9 / nanoseconds, bound
