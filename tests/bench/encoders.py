"""Embedding and ranking over HTTP, beside sentence-transformers in this process.

pip install torch sentence-transformers
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from server import Server, sconce
from support import ROUNDS, TEXT, THREADS, WORK, Figures, alternate

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "Who keeps the light burning at night?"


def texts(count: int, fewest_words: int, most_words: int) -> list[str]:
    words, draw = TEXT.read_text().split(), random.Random(0)
    starts = [draw.randrange(len(words) - most_words) for _ in range(count)]
    return [" ".join(words[at : at + draw.randint(fewest_words, most_words)]) for at in starts]


def timed(work: Callable[[list[str]], Any], calls: list[list[str]]) -> dict[str, float]:
    # PyTorch's threads spin for a moment after their last job.
    time.sleep(0.2)
    began = time.perf_counter()
    for call in calls:
        work(call)
    return {"rate": sum(map(len, calls)) / (time.perf_counter() - began)}


def compare(
    ours: Callable[[list[str]], Any], theirs: Callable[[list[str]], Any], calls: list[list[str]]
) -> Figures:
    """Texts a second."""
    works = {"sconce": ours, "pytorch": theirs}
    for work in works.values():
        work(calls[0][:2])
    medians = alternate({name: partial(timed, work, calls) for name, work in works.items()}, ROUNDS)
    rates = {name: round(figures["rate"], 1) for name, figures in medians.items()}
    return {**rates, "ratio": round(rates["sconce"] / rates["pytorch"], 2), "target": 1.0}


def embed(server: Server, inputs: list[str]) -> Any:
    body = {"input": inputs, "encoding_format": "base64", "truncate": True}
    return server.post("/v1/embeddings", body)


def rank(server: Server, documents: list[str]) -> Any:
    return server.post("/v1/rerank", {"query": QUERY, "documents": documents})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of texts")
    scale = parser.parse_args().scale
    torch.set_num_threads(THREADS)
    WORK.mkdir(parents=True, exist_ok=True)
    queries = [[text] for text in texts(int(64 * scale), 4, 12)]
    sentences, passages = [texts(int(256 * scale), 8, 32)], [texts(int(64 * scale), 100, 180)]

    embedder = SentenceTransformer(EMBEDDER, device="cpu")
    ranker = CrossEncoder(RANKER, device="cpu")

    def predict(documents: list[str]) -> Any:
        return ranker.predict([(QUERY, document) for document in documents])

    with sconce(EMBEDDER, RANKER, "--device", "cpu") as server:
        for name, ours, theirs, calls in [
            ("queries", embed, embedder.encode, queries),
            ("sentences", embed, embedder.encode, sentences),
            ("passages", embed, embedder.encode, passages),
            ("rerank", rank, predict, passages),
        ]:
            figures = compare(partial(ours, server), theirs, calls)
            print(f"{name}: {json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
