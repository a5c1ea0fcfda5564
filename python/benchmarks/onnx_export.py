"""Exports BERT, ViT and ResNet-50 from PyTorch into a folder, unless they are there."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> Any:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


def export(
    name: str, file: Path, inputs: dict[str, torch.Tensor], open_axes: dict[int, str]
) -> None:
    """With external data, as the exporter has it by default."""
    if file.exists():
        return
    model = FirstOutput(transformers.AutoModel.from_pretrained(name)).eval()
    with tempfile.TemporaryDirectory(dir=file.parent) as unfinished:
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            Path(unfinished, file.name),
            input_names=list(inputs),
            dynamic_shapes=[open_axes] * len(inputs),
            verbose=False,
        )
        for part in sorted(Path(unfinished).iterdir(), reverse=True):
            part.rename(file.with_name(part.name))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    text = {name: torch.ones(2, 9, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    images = {"pixels": torch.zeros(2, 3, 224, 224)}
    export("google-bert/bert-base-uncased", folder / "bert.onnx", text, {0: "batch", 1: "tokens"})
    export("google/vit-base-patch16-224", folder / "vit.onnx", images, {0: "batch"})
    export("microsoft/resnet-50", folder / "resnet50.onnx", images, {0: "batch"})


if __name__ == "__main__":
    main()
