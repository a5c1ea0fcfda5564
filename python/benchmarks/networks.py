"""The models that are timed, each with its one input at batch 1."""

from collections.abc import Callable
from typing import Any

import diffusers
import torch
import transformers

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 128

Network = tuple[Any, tuple[torch.Tensor, ...]]


def tokens() -> tuple[torch.Tensor]:
    return (torch.randint(1000, 9000, (1, TOKENS)),)


def image() -> tuple[torch.Tensor]:
    return (torch.randn(1, 3, 224, 224),)


def pretrained(name: str, **settings: Any) -> Any:
    return transformers.AutoModel.from_pretrained(name, **settings)


def efficientnet() -> Network:
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    model = transformers.EfficientNetModel(transformers.EfficientNetConfig(**sizes))
    # With the usual initial weights its activations become denormal, which is slow everywhere.
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d):
            layer.reset_parameters()
    return model, image()


def unet() -> Network:
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(64, 128, 256, 256), cross_attention_dim=256
    )
    return model, (torch.randn(1, 4, 32, 32), torch.tensor(500), torch.randn(1, 77, 256))


def transformer_encoder() -> Network:
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 6), (torch.randn(1, TOKENS, 512),)


BESIDE_ALL_PEERS: dict[str, Callable[[], Network]] = {
    "minilm": lambda: (pretrained(MINILM), tokens()),
    "bert": lambda: (pretrained("google-bert/bert-base-uncased"), tokens()),
    "resnet": lambda: (pretrained("microsoft/resnet-50"), image()),
    "vit": lambda: (pretrained("google/vit-base-patch16-224"), image()),
}
BESIDE_EAGER: dict[str, Callable[[], Network]] = {
    "gpt2": lambda: (transformers.GPT2Model(transformers.GPT2Config(use_cache=False)), tokens()),
    "whisper": lambda: (
        transformers.WhisperModel(transformers.WhisperConfig()).encoder,
        (torch.randn(1, 80, 3000),),
    ),
    "encoder": transformer_encoder,
    "swin": lambda: (transformers.SwinModel(transformers.SwinConfig()), image()),
    "efficientnet": efficientnet,
    "wav2vec2": lambda: (
        transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()),
        (torch.randn(1, 32000),),
    ),
    "unet": unet,
}
"""These have random weights."""
