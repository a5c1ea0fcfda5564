"""Embeds sentences with MiniLM on Graft, and prints their similarities and the speed-up."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

import graft

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing a guitar.",
    "Someone strums a six-string on the porch.",
    "The central bank raised interest rates again.",
]


def embed(model: Callable[..., Any], tokens: Any) -> torch.Tensor:
    states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
    return torch.nn.functional.normalize(states.sum(1))


def milliseconds(model: Callable[..., Any], tokens: Any) -> float:
    times = []
    for _ in range(40):
        start = time.perf_counter()
        embed(model, tokens)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


@torch.no_grad()
def main() -> None:
    tokens = AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="pt")
    model = AutoModel.from_pretrained(NAME)
    fast = graft.compile(model)

    embeddings = embed(fast, tokens)
    for sentence, row in zip(SENTENCES, embeddings @ embeddings.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in row.tolist()), sentence)
    eager, compiled = milliseconds(model, tokens), milliseconds(fast, tokens)
    print(f"eager {eager:.1f} ms, Graft {compiled:.1f} ms: {eager / compiled:.2f}x")


if __name__ == "__main__":
    main()
