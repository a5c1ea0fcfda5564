"""The table of lowerings. Each takes the builder, and then all the arguments of the op's schema."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class UnsupportedError(Exception):
    """Why an op stays in PyTorch."""


def need(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedError(otherwise)


class Work(enum.IntEnum):
    """What an op costs, by which the planner judges whether a region pays."""

    COPY = enum.auto()
    ARITHMETIC = enum.auto()
    PRODUCT = enum.auto()


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    work: Work
    has_all_results: bool
    """Whether it makes the result that `Builder.result_index` names, or only ever the first."""


TABLE: dict[Any, Lowering] = {}


def lowers(
    *overloads: Any, work: Work = Work.ARITHMETIC, has_all_results: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TABLE.update(dict.fromkeys(overloads, Lowering(function, work, has_all_results)))
        return function

    return register
