"""Pretrained models at batch 1, on Graft and on what it competes with, taking turns.

All outputs are compared with eager's, and the run fails if they differ.
"""

import argparse
import copy
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from peers import peer_calls

import graft
from graft._weights import dequantized

ENCODERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
}
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, NEW_TOKENS = 128, 32
TOLERANCE = 1e-4

Call = Callable[[], Any]


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_seconds_of(call: Call) -> float:
    call()
    return statistics.median(seconds_of(call) for _ in range(3))


def in_turns(
    calls: Mapping[str, Call], timer: Callable[[Call], float], rounds: int
) -> dict[str, list[float]]:
    turns = [[timer(call) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(list, zip(*turns, strict=True)), strict=True))


def median_ratio(above: list[float], below: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


def time_encoder(name: str, rounds: int) -> None:
    model = transformers.AutoModel.from_pretrained(ENCODERS[name])
    takes_images = model.main_input_name == "pixel_values"
    x = torch.randn(1, 3, 224, 224) if takes_images else torch.randint(1000, 9000, (1, TOKENS))
    fast: Callable[..., Any] = torch.compile(model, backend="graft")
    inductor: Callable[..., Any] = torch.compile(copy.deepcopy(model), options={"freezing": True})
    calls: dict[str, Call] = {
        "Graft": lambda: fast(x),
        "eager": lambda: model(x),
        "Inductor": lambda: inductor(x),
    }
    first = {side: seconds_of(calls[side]) for side in ("Graft", "Inductor")}
    calls |= peer_calls(model, x)
    times = in_turns(calls, warm_seconds_of, rounds)

    print(f"\n{name}: {graft.explain(model, x).share_of_flops:.1%} of the FLOPs run in Graft")
    print(f"{'':14} {'ms':>8} {'/ Graft':>8} {'error':>8} {'first call, s':>14}")
    expected = model(x)[0]
    for side, call in calls.items():
        error = (torch.as_tensor(call()[0]) - expected).abs().max() / expected.abs().max()
        print(
            f"{side:14} {1e3 * statistics.median(times[side]):8.1f}",
            f"{median_ratio(times[side], times['Graft']):8.2f} {error:8.1e}",
            f"{first[side]:14.1f}" if side in first else "",
            flush=True,
        )
        if not error <= TOLERANCE:
            raise SystemExit(f"{name} on {side} differs from eager")


def time_decoder(rounds: int) -> None:
    prompt = transformers.AutoTokenizer.from_pretrained(DECODER)(
        "The capital of France is", return_tensors="pt"
    )
    settings = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "do_sample": False}
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(DECODER, dtype=torch.float32)

    def generator(decoder: Any, **options: str) -> Call:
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
        "Graft": generator(model, fpmath="strict"),
        "Graft, int4": generator(model, weights="int4"),
    }
    for side, oracle in (("Graft", model), ("Graft, int4", rounded)):
        if not calls[side]().equal(generator(oracle)()):
            raise SystemExit(f"{side} generates other tokens than eager")
    times = in_turns(calls, seconds_of, rounds)

    share = graft.explain(model, **prompt).share_of_flops
    print(f"\nsmollm2: {share:.1%} of the FLOPs run in Graft, and the tokens are eager's")
    print(f"{'':14} {'tokens/s':>8} {'/ eager':>8}")
    for side, seconds in times.items():
        rate = NEW_TOKENS / statistics.median(seconds)
        print(f"{side:14} {rate:8.1f} {median_ratio(times['eager'], seconds):8.2f}")


@torch.no_grad()
def main() -> None:
    names = [*ENCODERS, "smollm2"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(names):
        parser.error(f"there is no model {unknown.pop()}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cold_cache
        for name in arguments.models or names:
            torch.compiler.reset()
            if name in ENCODERS:
                time_encoder(name, arguments.rounds)
            else:
                time_decoder(arguments.rounds)


if __name__ == "__main__":
    main()
