"""The options of torch.compile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

CHOICES: dict[str, tuple[Any, ...]] = {
    "fpmath": ("strict", "tf32", "f16", "bf16", "any"),
    "weights": (None, "int4", "int8"),
    "release_weights": (False, True),
}


@dataclass(frozen=True)
class Options:
    fpmath: str = "strict"
    weights: str | None = None
    release_weights: bool = False

    @staticmethod
    def parse(given: Mapping[str, Any] | None) -> Options:
        for name, value in (given or {}).items():
            if name not in CHOICES:
                raise ValueError(f"graft has no option {name!r}, only {', '.join(CHOICES)}")
            if value not in CHOICES[name]:
                raise ValueError(
                    f"graft's option {name!r} is {value!r}, not one of {CHOICES[name]}"
                )
        return Options(**(given or {}))
