#!/usr/bin/env python3
"""Export a decoder to ONNX in both shapes that Sconce runs, each as floats and as int8.

    pip install torch 'optimum-onnx[onnxruntime]'
    tests/tools/to_onnx.py HuggingFaceTB/SmolLM2-135M-Instruct FOLDER

model.onnx is optimum's export, with past key-values. bare.onnx goes from input_ids to logits.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from optimum.exporters.onnx import main_export
from transformers import AutoModelForCausalLM


class Bare(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any) -> Any:
        # transformers makes its own mask in a way that cannot be traced.
        positions = torch.arange(input_ids.shape[1])
        mask = (positions[None, :] > positions[:, None]) * torch.finfo(torch.float32).min
        return self.model(input_ids, attention_mask=mask[None, None], use_cache=False).logits


def export_with_past(source: str, folder: Path) -> Path:
    main_export(source, folder, task="text-generation-with-past", do_validation=False)
    return folder / "model.onnx"


def export_bare(source: str, path: Path, fixed_length: int | None = None) -> Path:
    model = AutoModelForCausalLM.from_pretrained(source, attn_implementation="eager").float()
    axes = {name: {0: "batch", 1: "sequence"} for name in ["input_ids", "logits"]}
    torch.onnx.export(
        Bare(model).eval(),
        (torch.ones(1, fixed_length or 5, dtype=torch.int64),),
        str(path),
        input_names=["input_ids"],
        output_names=["logits"],
        dynamic_axes=None if fixed_length else axes,
        opset_version=17,
        dynamo=False,
    )
    return path


def to_int8(path: Path) -> Path:
    quantized = path.with_stem(f"{path.stem}_int8")
    quantize_dynamic(path, quantized, weight_type=QuantType.QInt8, per_channel=True)
    return quantized


if __name__ == "__main__":
    source, folder = sys.argv[1], Path(sys.argv[2])
    to_int8(export_with_past(source, folder))
    to_int8(export_bare(source, folder / "bare.onnx"))
