"""Generation through `generate`, beside llama.cpp on the same weights, taking turns."""

import argparse
import functools
import itertools
import multiprocessing
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import llama_peer
import torch
import transformers
from fidelity import SMOLLM2, check_logits, check_memory
from perplexity import print_perplexities
from turns import median_ratio

import graft

SHAPES = {
    "llama-1b": lambda: transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    ),
    "qwen2-0.5b": lambda: transformers.Qwen2Config(
        vocab_size=151936,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    ),
}
"""Those of Llama 3.2 and of Qwen2, with random weights."""
WEIGHTS = ("int4", "int8", "16 bits")
PROMPT_TOKENS = 256
NEW_TOKENS = 48
SEQUENCES = 8
SHORT_PROMPT_TOKENS = 32
"""For each of several sequences, so that the cache holds as many tokens as with one."""
SAME_MODEL = 0.1
"""In 8 and in 16 bits, the two sides' logits differ by less than this share of the largest."""

Generator = Callable[[torch.Tensor, int], list[float]]
"""Takes prompts and a number of tokens. Returns the time at the start and at each new token."""


class Rates(NamedTuple):
    """In tokens per second."""

    prompt: float
    decoding: float
    together: float
    """Of decoding several sequences at once."""
    fastest: float
    """Of the quickest single token."""


class Stopwatch(transformers.generation.BaseStreamer):
    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        # A streamer is given the prompt first.
        del self.times[1]


def generate(model: Any, prompts: torch.Tensor, new_tokens: int) -> list[float]:
    stopwatch = Stopwatch()
    settings = {"do_sample": False, "eos_token_id": None, "streamer": stopwatch}
    model.generate(prompts, max_new_tokens=new_tokens, **settings)
    return stopwatch.times


def rates_of(generator: Generator, prompt: torch.Tensor) -> Rates:
    alone = generator(prompt, NEW_TOKENS + 1)
    together = generator(prompt.view(SEQUENCES, SHORT_PROMPT_TOKENS), NEW_TOKENS // 2 + 1)
    return Rates(
        prompt=PROMPT_TOKENS / (alone[1] - alone[0]),
        decoding=NEW_TOKENS / (alone[-1] - alone[1]),
        together=SEQUENCES * (NEW_TOKENS // 2) / (together[-1] - together[1]),
        fastest=1 / min(b - a for a, b in itertools.pairwise(alone[1:])),
    )


def load(name: str) -> Any:
    torch.manual_seed(0)
    loader = transformers.AutoModelForCausalLM
    if name == "smollm2":
        return loader.from_pretrained(SMOLLM2, dtype=torch.float32)
    return loader.from_config(SHAPES[name]()).eval()


def bandwidth(command: Path) -> float:
    """In bytes per second, as the benchmark of the workloads reads it."""
    found = re.search(r"([\d.]+) GB/s", subprocess.check_output([command, "info"], text=True))
    assert found is not None
    return 1e9 * float(found[1])


def compare(model: Any, peer: llama_peer.Peer, weights: str, rounds: int, command: Path) -> None:
    prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS))
    if weights == "16 bits":
        fast = graft.compile(model.bfloat16(), fpmath="any")
    else:
        fast = graft.compile(model, weights=weights, fpmath="any")
    start = time.perf_counter()
    first = fast.generate(
        prompt, max_new_tokens=2, output_logits=True, return_dict_in_generate=True
    )
    first_seconds = time.perf_counter() - start
    packed_bytes = graft.statistics().bytes
    ours, theirs = first.logits[0], torch.tensor(peer.logits_after(prompt.tolist(), 0))
    if weights != "int4" and not (ours - theirs).abs().max() < SAME_MODEL * ours.abs().max():
        raise SystemExit("llama.cpp and Graft do not run the same model")

    sides: list[Generator] = [
        functools.partial(generate, fast),
        lambda prompts, count: peer.generate(prompts.tolist(), count),
    ]
    turns, bandwidths = [], []
    for side in sides:
        side(prompt[:, : 2 * SEQUENCES].view(SEQUENCES, 2), 2)
    for _ in range(rounds):
        turns.append([rates_of(side, prompt) for side in sides])
        bandwidths.append(bandwidth(command))
    peer.close()

    print(f"{weights:8}", end="")
    for field in range(Rates._fields.index("fastest")):
        own, other = ([turn[side][field] for turn in turns] for side in range(2))
        medians = f"{statistics.median(own):7.1f} {statistics.median(other):7.1f}"
        print(f" | {medians} {median_ratio(own, other):5.2f}", end="")
    streamed = packed_bytes * max(turn[0].fastest for turn in turns)
    share = f"{streamed / max(bandwidths):4.0%} of {max(bandwidths) / 1e9:4.1f}"
    print(f" | {packed_bytes / 2**20:6.0f} {share} | {first_seconds:6.1f}", flush=True)


def time_model(name: str, kinds: Collection[str], rounds: int, command: Path) -> None:
    titles = ("prompt", "decoding", f"{SEQUENCES} sequences")
    columns = " | ".join(f"{title:21}" for title in titles)
    print(f"\n{name}: tokens per second on Graft and on llama.cpp, and their ratio")
    print(f"{'':8} | {columns} |    MiB, share of GB/s | first call, s", flush=True)
    model = load(name)
    process = llama_peer.OwnProcess(ctx=multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as folder, process:
        saved = Path(folder, "model.gguf")
        llama_peer.save(model, saved)
        # In this order, since the last one casts the model.
        for weights in (each for each in WEIGHTS if each in kinds):
            graft.invalidate_constants()
            peer = process.Peer(saved, weights, SEQUENCES, 2 * PROMPT_TOKENS)
            compare(model, peer, weights, rounds, command)


@torch.no_grad()
def main() -> None:
    checks: dict[str, Callable[[], None]] = {
        "logits": check_logits,
        "memory": check_memory,
        "perplexity": print_perplexities,
    }
    names = ["smollm2", *SHAPES, *checks]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="NAME", help=f"of {', '.join(names)}")
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=WEIGHTS)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    parser.add_argument("--graft", type=Path, required=True, help="the command, for the bandwidth")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(names):
        parser.error(f"there is no model or check {unknown.pop()}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    for name in arguments.models or names:
        if name in checks:
            checks[name]()
        else:
            time_model(name, arguments.weights, arguments.rounds, arguments.graft)


if __name__ == "__main__":
    main()
