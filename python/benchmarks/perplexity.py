"""What quantized weights cost a language model in perplexity, and how many bits they take.

The text is the prose of Python's language reference, which the standard library holds. It changes a
little from one version of Python to the next, so only the figures of one run compare.
"""

import argparse
import math
from collections.abc import Sequence
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import graft

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
WINDOW = 512
"""So many tokens are one call, and each is predicted from those before it in that call."""


def prose() -> str:
    """Each long paragraph once, without the indented ones, which are code, grammar and lists."""
    paragraphs = (each for name in sorted(topics) for each in topics[name].split("\n\n"))
    sentences = (each for each in paragraphs if len(each) > 200 and each[0].isalpha())
    return "\n\n".join(dict.fromkeys(" ".join(each.split()) for each in sentences))


def windows_of(name: str, text: str, count: int) -> torch.Tensor:
    """[count, WINDOW] tokens from all over the text."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    windows: torch.Tensor = tokens.unfold(0, WINDOW, WINDOW)
    return windows[:: max(len(windows) // count, 1)][:count]


def log_probabilities(model: Any, window: torch.Tensor) -> torch.Tensor:
    """Of the token that follows each but the last."""
    logits: torch.Tensor = model(input_ids=window[None], use_cache=False).logits
    return logits[0, :-1].log_softmax(-1)


def matrix_weights(model: torch.nn.Module) -> int:
    """How many weights the products have. A table of positions is read by none."""
    layers = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    return sum(each.weight.numel() for each in model.modules() if isinstance(each, layers))


def print_model(name: str, text: str, count: int) -> None:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    windows = windows_of(name, text, count)
    sides = {"f32": model}
    bits = {"f32": 32.0}
    for kind in ("int8", "int4"):
        before = graft.statistics().bytes
        sides[kind] = graft.compile(model, weights=kind, fpmath="any")
        log_probabilities(sides[kind], windows[0])
        bits[kind] = 8 * (graft.statistics().bytes - before) / matrix_weights(model)
        # The kinds would share the matrices that have 8 bits in both.
        graft.invalidate_constants()

    losses, divergences = dict.fromkeys(sides, 0.0), dict.fromkeys(sides, 0.0)
    for window in windows:
        exact = log_probabilities(model, window)
        for kind, side in sides.items():
            own = exact if side is model else log_probabilities(side, window)
            losses[kind] += float(torch.nn.functional.nll_loss(own, window[1:])) / len(windows)
            divergences[kind] += float((exact.exp() * (exact - own)).sum(-1).mean()) / len(windows)
    graft.invalidate_constants()

    print(f"\n{name}, on {windows.numel()} tokens")
    print(f"{'':8} {'bits':>8} {'perplexity':>11} {'rise':>8} {'KL':>8}")
    for kind, loss in losses.items():
        print(
            f"{kind:8} {bits[kind]:8.3f} {math.exp(loss):11.2f}",
            f"{math.expm1(loss - losses['f32']):8.1%} {divergences[kind]:8.4f}",
            flush=True,
        )


def print_perplexities(names: Sequence[str] = MODELS, windows: int = 8) -> None:
    """Bits are those of the packed matrices with their scales and zero points, for each weight.

    KL is the divergence from f32 in nats per token, which depends less on the text. All that the
    process has packed is dropped.
    """
    graft.invalidate_constants()
    with torch.no_grad():
        for name in names:
            print_model(name, prose(), windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    arguments = parser.parse_args()
    print_perplexities(arguments.models, arguments.windows)


if __name__ == "__main__":
    main()
