"""Measures llama.cpp on one file. `engine.py` runs it with the build to test on `PYTHONPATH`.

    peer_llama.py MODEL.gguf THREADS

It prints `ready`, and then answers each line of its input with a line of JSON. A workload's name
gives tokens per second, and `perplexity FILE` gives that. No sampling or HTTP is included,
which favours the peer.
"""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import llama_cpp as ll
import numpy as np
from workloads import WORKLOADS, Workload

BATCH = 512


class Context:
    def __init__(self, model: Any, threads: int, flash: bool, sequences: int, length: int) -> None:
        params = ll.llama_context_default_params()
        params.n_ctx = sequences * (length + 256)
        params.n_seq_max = sequences
        params.n_batch = params.n_ubatch = BATCH
        params.n_threads = params.n_threads_batch = threads
        params.flash_attn_type = int(flash)
        self.handle = ll.llama_init_from_model(model, params)
        self.sequences = sequences
        self.length = 0

    def clear(self) -> None:
        ll.llama_memory_clear(ll.llama_get_memory(self.handle), True)
        self.length = 0

    def extend(self, tokens: list[int], logits_for_all: bool) -> None:
        """Adds the tokens to every sequence, BATCH rows at a time."""
        rows = [(s, at, token) for s in range(self.sequences) for at, token in enumerate(tokens)]
        batch = ll.llama_batch_init(BATCH, 0, 1)
        for start in range(0, len(rows), BATCH):
            chunk = rows[start : start + BATCH]
            batch.n_tokens = len(chunk)
            for i, (sequence, at, token) in enumerate(chunk):
                batch.token[i] = token
                batch.pos[i] = self.length + at
                batch.n_seq_id[i] = 1
                batch.seq_id[i][0] = sequence
                batch.logits[i] = logits_for_all or start + i == len(rows) - 1
            if ll.llama_decode(self.handle, batch) != 0:
                sys.exit("llama_decode failed")
        ll.llama_synchronize(self.handle)
        ll.llama_batch_free(batch)
        self.length += len(tokens)

    def rate(self, workload: Workload) -> float:
        """Decoding reuses the prompt that the context holds."""
        began = time.perf_counter()
        if not workload.generated or not self.length:
            self.clear()
            began = time.perf_counter()
            self.extend(random_tokens(workload.prompt), False)
        if workload.generated:
            # Back to the end of the prompt, so that every run attends over the same length.
            ll.llama_memory_seq_rm(ll.llama_get_memory(self.handle), -1, workload.prompt, -1)
            self.length = workload.prompt
            began = time.perf_counter()
            for token in random_tokens(workload.generated):
                self.extend([token], True)
        return workload.timed_tokens / (time.perf_counter() - began)


def random_tokens(count: int) -> list[int]:
    return [random.randrange(100, 30_000) for _ in range(count)]


class Peer:
    def __init__(self, path: str, threads: int) -> None:
        self.model = ll.llama_model_load_from_file(path.encode(), ll.llama_model_default_params())
        if not self.model:
            sys.exit(f"cannot load {path}")
        self.threads = threads
        self.contexts: dict[tuple[bool, int, int], Context] = {}
        self.flash_settings = {name: [True, False] for name in WORKLOADS}
        # Untimed, so that the weights are in memory.
        Context(self.model, threads, False, 1, 32).extend(random_tokens(32), False)

    def rate(self, name: str) -> float:
        """The better of flash attention on and off. A setting that is far behind is dropped."""
        workload = WORKLOADS[name]
        rates = {}
        for flash in self.flash_settings[name]:
            key = (flash, workload.sequences, workload.prompt)
            if key not in self.contexts:
                self.contexts[key] = Context(self.model, self.threads, *key)
            rates[flash] = self.contexts[key].rate(workload)
        best = max(rates.values())
        self.flash_settings[name] = [flash for flash in rates if rates[flash] > 0.8 * best]
        return best

    def perplexity(self, path: Path) -> dict[str, float]:
        """As `sconce bench --perplexity`: windows of 512, and all but the first token of each."""
        text, vocab = path.read_bytes(), ll.llama_model_get_vocab(self.model)
        ids = (ll.llama_token * len(text))()
        tokens = ids[: ll.llama_tokenize(vocab, text, len(text), ids, len(text), False, False)]
        context = Context(self.model, self.threads, False, 1, BATCH)
        surprises = []
        for start in range(0, len(tokens), BATCH):
            window = tokens[start : start + BATCH]
            context.clear()
            context.extend(window, True)
            shape = (len(window), ll.llama_vocab_n_tokens(vocab))
            logits = np.ctypeslib.as_array(ll.llama_get_logits(context.handle), shape)
            for row, token in zip(logits, window[1:], strict=False):
                surprises.append(np.log(np.exp(row.astype(np.float64)).sum()) - row[token])
        return {"perplexity": float(np.exp(np.mean(surprises))), "tokens": len(surprises)}


def main(path: str, threads: int) -> None:
    silence = ll.llama_log_callback(lambda *_: None)
    ll.llama_log_set(silence, None)
    ll.llama_backend_init()
    peer = Peer(path, threads)
    print("ready", flush=True)
    for line in sys.stdin:
        name, _, file = line.strip().partition(" ")
        answer = peer.perplexity(Path(file)) if name == "perplexity" else peer.rate(name)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], int(sys.argv[2]))
