"""Embeds sentences with an ONNX file of MiniLM on Graft, and prints their similarities.

It needs Graft's wheel, onnxruntime and tokenizers 1.0 or later, and no PyTorch.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import graft.onnx

NAME = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A man is playing a guitar.",
    "Someone strums a six-string on the porch.",
    "The central bank raised interest rates again.",
]


def main() -> None:
    session = graft.onnx.InferenceSession(hf_hub_download(NAME, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json")).compile()

    tokens = tokenizer.encode_batch(SENTENCES, padding=Padding())
    ids = np.array([each.ids for each in tokens], np.int64)
    mask = np.array([each.attention_mask for each in tokens], np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (states,) = session.run(None, inputs)

    embeddings = (states * mask[..., None]).sum(1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for sentence, row in zip(SENTENCES, embeddings @ embeddings.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in row), sentence)


if __name__ == "__main__":
    main()
