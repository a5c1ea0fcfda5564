"""The models that are timed, each with its one input at batch 1."""

import itertools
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


class Dlrm(torch.nn.Module):
    """As for the Criteo data: 13 numbers and 26 categories for each sample, with small tables."""

    NUMBERS, TABLES, ROWS, WIDTH = 13, 26, 20_000, 128

    def __init__(self) -> None:
        super().__init__()
        self.tables = torch.nn.ModuleList(
            torch.nn.EmbeddingBag(self.ROWS, self.WIDTH, mode="sum") for _ in range(self.TABLES)
        )
        self.pairs = torch.nn.Buffer(torch.tril_indices(self.TABLES + 1, self.TABLES + 1, -1))
        self.bottom = perceptron(self.NUMBERS, 512, 256, self.WIDTH)
        self.top = perceptron(self.WIDTH + self.pairs.shape[1], 1024, 1024, 512, 256, 1)[:-1]

    def forward(self, numbers: torch.Tensor, categories: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(numbers)
        bags = [table(each) for table, each in zip(self.tables, categories, strict=True)]
        features = torch.stack([dense, *bags], 1)
        products = (features @ features.mT)[:, self.pairs[0], self.pairs[1]]
        return torch.sigmoid(self.top(torch.cat([dense, products], 1)))


def perceptron(*widths: int) -> Any:
    layers = [(torch.nn.Linear(*each), torch.nn.ReLU()) for each in itertools.pairwise(widths)]
    return torch.nn.Sequential(*itertools.chain(*layers))


def dlrm() -> Network:
    samples = 128
    categories = torch.randint(Dlrm.ROWS, (Dlrm.TABLES, samples, 2))
    return Dlrm(), (torch.rand(samples, Dlrm.NUMBERS), categories)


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
    "convnext": lambda: (transformers.ConvNextModel(transformers.ConvNextConfig()), image()),
    "dlrm": dlrm,
    "wav2vec2": lambda: (
        transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()),
        (torch.randn(1, 32000),),
    ),
    "unet": unet,
}
"""These have random weights."""
