"""Chats in the terminal with a language model in 4 bits. An empty line ends it."""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
import transformers

import graft


class TimedStreamer(transformers.TextStreamer):
    """Prints the answer as it comes."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        if not self.next_tokens_are_prompt:
            self.times.append(time.perf_counter())
        super().put(value)

    def tokens_per_second(self) -> float:
        seconds = self.times[-1] - self.times[0]
        return (len(self.times) - 1) / seconds if seconds else 0


def resident_mebibytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
    model = graft.compile(model, weights="int4", fpmath="any", release_weights=True)
    # The first tokens trace the model and quantize its weights.
    model.generate(
        **tokenizer("Hello there", return_tensors="pt"), min_new_tokens=2, max_new_tokens=2
    )

    messages = []
    while True:
        try:
            question = input("> ")
        except EOFError:
            return
        if not question:
            return
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        streamer = TimedStreamer(tokenizer)
        ids = model.generate(**prompt, max_new_tokens=arguments.tokens, streamer=streamer)
        answer = tokenizer.decode(ids[0, prompt.input_ids.shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
        print(f"[{streamer.tokens_per_second():.0f} tokens/s, {resident_mebibytes()} MiB]")


if __name__ == "__main__":
    main()
