"""llama.cpp on the weights of a transformers model, through its C interface."""

import ctypes
import time
from collections.abc import Callable
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import torch

FILE_TYPES = {
    "int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
    "int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "16 bits": llama_cpp.LLAMA_FTYPE_MOSTLY_F16,
}
"""Q4_0 is the fastest of its formats of 4 bits."""
ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2}

_silence = llama_cpp.llama_log_callback(lambda *_: None)
llama_cpp.llama_log_set(_silence, ctypes.c_void_p())
llama_cpp.llama_backend_init()


def with_rotary_pairs_adjacent(weights: torch.Tensor, head_size: int) -> torch.Tensor:
    """In its Llama, the two outputs that rotate together are neighbours, not half a head apart."""
    return (
        weights.view(-1, 2, head_size // 2, weights.shape[1]).transpose(1, 2).reshape(weights.shape)
    )


def save(model: Any, file: Path) -> None:
    """In f16, and without a tokenizer."""
    config = model.config
    head_size = config.hidden_size // config.num_attention_heads
    writer = gguf.GGUFWriter(file, config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(float(config.rope_parameters["rope_theta"]))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    for name, weights in model.named_parameters():
        if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = with_rotary_pairs_adjacent(weights, head_size)
        values = weights.detach().to(torch.float16 if weights.ndim == 2 else torch.float32)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Peer:
    """A model with its context, at llama.cpp's default settings."""

    def __init__(self, saved: Path, weights: str, sequences: int, positions: int) -> None:
        file = bytes(saved.with_name(f"{weights}.gguf"))
        quantizing = llama_cpp.llama_model_quantize_default_params()
        quantizing.ftype = FILE_TYPES[weights]
        if llama_cpp.llama_model_quantize(bytes(saved), file, ctypes.byref(quantizing)) != 0:
            raise SystemExit("llama.cpp cannot quantize the model")
        self._model = llama_cpp.llama_model_load_from_file(
            file, llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = sequences * positions
        settings.n_seq_max = sequences
        settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        self._batch = llama_cpp.llama_batch_init(sequences * positions, 0, 1)
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(
            llama_cpp.llama_model_get_vocab(self._model)
        )

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)

    def logits_after(self, tokens: list[list[int]], start: int) -> Any:
        """For the last token of each sequence."""
        if start == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
        batch, count = self._batch, 0
        for sequence, row in enumerate(tokens):
            for offset, token in enumerate(row):
                batch.token[count] = token
                batch.pos[count] = start + offset
                batch.n_seq_id[count] = 1
                batch.seq_id[count][0] = sequence
                batch.logits[count] = offset == len(row) - 1
                count += 1
        batch.n_tokens = count
        if llama_cpp.llama_decode(self._context, batch) != 0:
            raise SystemExit("llama.cpp cannot decode the batch")
        logits = llama_cpp.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (len(tokens), self._vocabulary))

    def generate(self, prompts: list[list[int]], new_tokens: int) -> list[float]:
        """Greedily. Returns the time at the start, and as each token is chosen."""
        times = [time.perf_counter()]
        tokens, start = prompts, 0
        for _ in range(new_tokens):
            logits = self.logits_after(tokens, start)
            start += len(tokens[0])
            tokens = logits.argmax(-1)[:, None].tolist()
            times.append(time.perf_counter())
        return times


class OwnProcess(BaseManager):
    """llama.cpp shapes AMX's registers once for each thread, and crashes if others use them too."""

    Peer: Callable[..., Peer]


OwnProcess.register("Peer", Peer)
