"""A question about a JPEG over HTTP, beside transformers in this process, in float32.

pip install torch torchvision transformers pillow
"""

import argparse
import asyncio
import base64
import io
import itertools
import json
import statistics
import time
from typing import Any

import numpy as np
import torch
from PIL import Image
from server import Server, sconce
from support import THREADS, WORK, Figures, alternate
from transformers import AutoModelForImageTextToText, AutoProcessor

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "What is in this picture?"
SEEDS = itertools.count()


def photo(size: tuple[int, int]) -> bytes:
    """A new one each time, so that nothing is cached."""
    colors = np.random.default_rng(next(SEEDS)).integers(0, 256, (24, 32, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(colors).resize(size, Image.Resampling.BICUBIC).save(file, "JPEG", quality=90)
    return file.getvalue()


def about(jpeg: bytes) -> dict[str, Any]:
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    return {"messages": [{"role": "user", "content": parts}], "max_tokens": 1, "temperature": 0}


def ours(server: Server, jpeg: bytes) -> dict[str, float]:
    # PyTorch's threads spin for a moment after their last job.
    time.sleep(0.2)
    reply = server.chat("", **about(jpeg))
    return {"seconds": time.perf_counter() - reply.began, "tokens": reply.usage["prompt_tokens"]}


def theirs(processor: Any, model: Any, jpeg: bytes) -> dict[str, float]:
    began = time.perf_counter()
    parts = [{"type": "image"}, {"type": "text", "text": QUESTION}]
    chat = [{"role": "user", "content": parts}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor(text=text, images=[Image.open(io.BytesIO(jpeg))], return_tensors="pt")
    with torch.inference_mode():
        model.generate(**inputs, max_new_tokens=1, do_sample=False)
    return {"seconds": time.perf_counter() - began, "tokens": inputs["input_ids"].shape[1]}


async def gaps_beside(server: Server, jpeg: bytes) -> Figures:
    """The milliseconds between a stream's tokens while another request's image is read."""
    image = asyncio.create_task(server.stream("", **about(jpeg)))
    await asyncio.sleep(0.5)
    stream = await server.stream("Count to fifty.", max_tokens=24, ignore_eos=True, temperature=1)
    await image
    return {"median": 1000 * statistics.median(stream.gaps), "longest": 1000 * max(stream.gaps)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whole", action="store_true", help="a photo of 17 tiles, and not 5")
    size = (2000, 2000) if parser.parse_args().whole else (2000, 500)
    torch.set_num_threads(THREADS)
    WORK.mkdir(parents=True, exist_ok=True)
    processor = AutoProcessor.from_pretrained(MODEL)
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32).eval()
    with sconce(MODEL) as server:
        medians = alternate(
            {
                "sconce": lambda: ours(server, photo(size)),
                "pytorch": lambda: theirs(processor, model, photo(size)),
            }
        )
        assert medians["sconce"]["tokens"] == medians["pytorch"]["tokens"], medians
        jpeg = photo(size)
        gaps = asyncio.run(gaps_beside(server, jpeg))
        cached = ours(server, jpeg)["seconds"]
    seconds = {name: figures["seconds"] for name, figures in medians.items()}
    figures = {
        "prompt_tokens": medians["sconce"]["tokens"],
        "first_token_seconds": {**seconds, "sconce_cached": cached},
        "ratio": seconds["pytorch"] / seconds["sconce"],
        "target": 1.0,
        "stream_gaps_ms": gaps,
    }
    print(json.dumps(json.loads(json.dumps(figures), parse_float=lambda x: round(float(x), 3))))


if __name__ == "__main__":
    main()
