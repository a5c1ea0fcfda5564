"""Holds pretrained models to eager's tokens and logits, and weighs one that is released."""

import gc
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import graft

TOLERANCE = 1e-4
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["translate English to German: The house is wonderful.", "The capital of France is"]


def text_inputs(name: str, padding_side: str) -> Any:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name, padding_side=padding_side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(PROMPTS, padding=True, return_tensors="pt")


def sound_inputs(name: str) -> Any:
    chirp = torch.linspace(0, 120, 5 * 16_000).square().sin().numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return extractor(chirp, sampling_rate=16_000, return_tensors="pt")


MODELS: dict[str, tuple[str, Callable[[str], Any]]] = {
    SMOLLM2: ("CausalLM", lambda name: text_inputs(name, "left")),
    "openai-community/gpt2": ("CausalLM", lambda name: text_inputs(name, "left")),
    "google-t5/t5-small": ("Seq2SeqLM", lambda name: text_inputs(name, "right")),
    "openai/whisper-tiny": ("SpeechSeq2Seq", sound_inputs),
}


@torch.no_grad()
def check_logits() -> None:
    print("\nIn f32 and strict: the largest error of the logits, as a share of the largest logit")
    settings = {"max_new_tokens": 16, "return_dict_in_generate": True, "output_logits": True}
    for name, (task, inputs_for) in MODELS.items():
        model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(name, dtype="float32")
        ours, eager = (
            each.generate(**inputs_for(name), **settings) for each in (graft.compile(model), model)
        )
        if not ours.sequences.equal(eager.sequences):
            raise SystemExit(f"{name} generates other tokens than in eager mode")
        actual, expected = torch.stack(ours.logits), torch.stack(eager.logits)
        error = float((actual - expected).abs().max() / expected.abs().max())
        print(f"{name:36} {error:.1e}", flush=True)
        if not error < TOLERANCE:
            raise SystemExit(f"{name} has other logits than in eager mode")


def mebibytes(field: str) -> float:
    gc.collect()
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def print_memory() -> None:
    """Growth counts from after a tiny model, which has had all the code imported."""

    def converse(model: Any, lengths: range) -> None:
        for length in lengths:
            model.generate(torch.randint(100, (1, length)), max_new_tokens=4, min_new_tokens=4)

    def released(model: Any) -> Any:
        return graft.compile(model.eval(), weights="int4", fpmath="any", release_weights=True)

    loader = transformers.AutoModelForCausalLM
    tiny = transformers.AutoConfig.from_pretrained(SMOLLM2, num_hidden_layers=1, vocab_size=100)
    converse(released(loader.from_config(tiny)), range(8, 9))
    before = mebibytes("VmRSS")
    model = released(loader.from_pretrained(SMOLLM2))
    converse(model, range(8, 9))
    packed = graft.statistics().bytes / 2**20
    print(f"\nSmolLM2 in 4 bits, released: its packed weights are {packed:.0f} MiB")
    print(f"The process grows by {mebibytes('VmRSS') - before:.0f} MiB,", end=" ")
    print(f"and at its peak by {mebibytes('VmHWM') - before:.0f}")
    for lengths in (range(200, 100, -2), range(101, 201, 2), range(1, 101)):
        converse(model, lengths)
        growth = mebibytes("VmRSS") - before
        print(f"After {len(lengths)} more conversations of new lengths: {growth:.0f} MiB")


def check_memory() -> None:
    """In a process of its own."""
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print_memory()
