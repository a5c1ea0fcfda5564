"""Generation with a decoder of transformers. Only such a model makes Graft import this package."""

from graft._generation.steps import Generating, Steps

__all__ = ["Generating", "Steps"]
