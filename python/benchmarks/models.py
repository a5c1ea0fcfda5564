"""Pretrained models at batch 1: eager, Inductor with freezing, and Graft, taking turns.

Graft's outputs are compared with eager's, and the run fails if they differ.
"""

import argparse
import copy
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import graft
from graft._weights import dequantized

ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
}
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 32


def seconds_of(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def in_turns(calls: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Median seconds. Each turn begins with a call that is not timed."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            times[name] += [seconds_of(call) for _ in range(3)]
    return {name: statistics.median(samples) for name, samples in times.items()}


def time_encoder(name: str, rounds: int) -> None:
    model = transformers.AutoModel.from_pretrained(ENCODERS[name])
    x = (
        torch.randn(1, 3, 224, 224)
        if name in ("resnet", "vit")
        else torch.randint(1000, 9000, (1, 128))
    )
    fast = torch.compile(model, backend="graft")
    inductor = torch.compile(copy.deepcopy(model), options={"freezing": True})
    calls = {"eager": lambda: model(x), "graft": lambda: fast(x), "inductor": lambda: inductor(x)}
    first = {side: seconds_of(calls[side]) for side in ("graft", "inductor")}
    expected = model(x).last_hidden_state
    error = (fast(x).last_hidden_state - expected).abs().max() / expected.abs().max()
    times = in_turns(calls, rounds)
    print(
        f"{name}: Graft {1e3 * times['graft']:.1f} ms,",
        *(f"{times[side] / times['graft']:.2f}x {side}," for side in ("eager", "inductor")),
        f"first call {first['graft']:.1f} s against {first['inductor']:.1f} s, error {error:.1e},",
        f"{graft.explain(model, x).share_of_flops:.1%} of FLOPs",
        flush=True,
    )
    if error > 1e-4:
        raise SystemExit(f"{name} differs from eager")


def time_decoder(rounds: int) -> None:
    prompt = transformers.AutoTokenizer.from_pretrained(DECODER)(
        "The capital of France is", return_tensors="pt"
    )
    settings = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)

    def generator(decoder: Any, **options: str) -> Callable[[], Any]:
        if options:
            decoder = copy.copy(decoder)
            decoder.forward = torch.compile(
                decoder.forward, backend="graft", dynamic=True, options=dict(options)
            )
        return lambda: decoder.generate(**prompt, **settings)

    rounded = copy.deepcopy(model)
    for layer in rounded.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight = torch.nn.Parameter(dequantized(layer.weight, "int4"))
    calls = {
        "eager": generator(model),
        "f32": generator(model, fpmath="strict"),
        "int4": generator(model, weights="int4"),
    }
    for side, oracle in (("f32", model), ("int4", rounded)):
        if not calls[side]().equal(generator(oracle)()):
            raise SystemExit(f"{side} generates other tokens than eager")
    turns = [{side: seconds_of(call) for side, call in calls.items()} for _ in range(rounds)]
    rates = {side: NEW_TOKENS / statistics.median(turn[side] for turn in turns) for side in calls}
    print(
        "smollm2:",
        *(
            f"{side} {rate:.1f} tokens/s ({rate / rates['eager']:.2f}x),"
            for side, rate in rates.items()
        ),
        "same tokens",
    )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*ENCODERS, "smollm2"])
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cold_cache
        for name in arguments.models:
            torch.compiler.reset()
            time_decoder(arguments.rounds) if name == "smollm2" else time_encoder(
                name, arguments.rounds
            )


if __name__ == "__main__":
    main()
