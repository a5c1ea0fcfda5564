"""Traces a step of a decoder, with the position in its cache as a tensor.

The model sees what it would with transformers' own static cache: keys and values for a whole
window of positions, and a mask that hides the later ones. So one graph serves every position.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from transformers.cache_utils import Cache, DynamicLayer
from transformers.masking_utils import create_masks_for_generate

from graft._generation.cache import HeadShape
from graft._generation.calls import Call, Extent, need
from graft._lowering.appending import APPEND
from graft._nodes import example, written_by
from graft._options import Options
from graft._prequantized import declare_codes_in
from graft._released import restore_released
from graft._rewrite import rewrite


class TracedLayer(DynamicLayer):
    is_compileable = True

    def __init__(self, start: torch.Tensor, window: int) -> None:
        super().__init__()
        self._start = start
        self._window = window
        self.appended: list[torch.Tensor] = []

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        for new in (keys, values):
            batch, heads, _tokens, size = new.shape
            # Its shape is known only now. It becomes an input of the graph afterwards.
            window = new.new_empty((batch, heads, self._window, size))
            self.appended.append(APPEND(window, new, self._start))
        self.keys, self.values = self.appended[-2:]
        return self.keys, self.values

    def get_mask_sizes(self, _query_length: int) -> tuple[int, int]:
        return self._window, 0

    def get_seq_length(self) -> Any:
        return self._start


def with_window_inputs(module: GraphModule, appended: Sequence[Node]) -> list[HeadShape]:
    """Makes the cache of each of these nodes an input, after all others."""
    graph = module.graph
    shapes: list[HeadShape] = []
    last = graph.find_nodes(op="placeholder")[-1]
    for node in appended:
        made = node.all_input_nodes[0]
        with graph.inserting_after(last):
            last = graph.placeholder(f"window_{len(shapes)}")
        last.meta["val"] = window = example(made)
        made.replace_all_uses_with(last)
        shapes.append(HeadShape(int(window.shape[1]), int(window.shape[3]), window.dtype))
    graph.eliminate_dead_code()
    return shapes


def merge_equal_attributes(module: GraphModule) -> None:
    """A weight that is used twice, such as a tied one, becomes one node."""
    first_of: dict[int, Node] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        first = first_of.setdefault(id(getattr(module, str(node.target))), node)
        if first is not node:
            node.replace_all_uses_with(first)


class Trace:
    """It takes the padding mask, the start, the call's tensors, the encoder's, and the windows.

    The results are the tensors of the model's output, and then the windows again.
    """

    def __init__(self, model: Any, layers: int, call: Call, options: Options) -> None:
        shape_env = ShapeEnv(duck_shape=False)
        self._open = open_sizes(call.extent)
        symbols = {name: symbol(shape_env, name, size) for name, size in self._open.items()}
        with FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True, static_shapes=True):
            inputs = fake_inputs(call, replace(call.extent, **symbols))
            module = make_fx(lambda *each: self._step(model, layers, call, *each))(*inputs)
            if any(map(written_by, module.graph.nodes)):
                module = make_fx(torch.func.functionalize(module))(*inputs)
        graph = module.graph
        need(not any(map(written_by, graph.nodes)), "it writes to its inputs or its buffers")

        results: Any = graph.output_node().args[0]
        self.result_count = len(results) - 2 * layers
        merge_equal_attributes(module)
        self.head_shapes = with_window_inputs(module, results[self.result_count :])
        restore_released(module, model)
        declare_codes_in(module, model)
        weights = graph.find_nodes(op="get_attr", sort=False)
        self.graph = rewrite(graph, weights, options).graph
        self.weights = {node.target: getattr(module, str(node.target)) for node in weights}
        self._guards = shape_env.produce_guards_expression(list(symbols.values()))

        # The fake tensors of a small model take more memory than its packed weights.
        graph.owning_module = None
        for node in (*graph.nodes, *self.graph.nodes):
            node.meta = {key: node.meta[key] for key in ("region", "is_size") if key in node.meta}

    def _step(self, model: Any, layers: int, call: Call, *inputs: Any) -> list[torch.Tensor]:
        padding, start, *others = inputs
        given = dict(zip(call.tensors, others, strict=False))
        traced = [TracedLayer(start, padding.shape[1]) for _ in range(layers)]
        cache = Cache(layers=list(traced))
        like_tokens = torch.empty((*others[0].shape[:2], 0), dtype=model.dtype)
        mask = create_masks_for_generate(model.config, like_tokens, padding, cache)
        if call.encoded is None:
            arguments = {"attention_mask": mask, "past_key_values": cache}
        else:
            encoded = call.encoded.with_tensors(others[len(given) :])
            arguments = {"decoder_attention_mask": mask, **encoded.arguments(cache)}
        output = model.forward(**given, **call.settings, **arguments)

        def is_cache(leaf: Any) -> bool:
            return leaf is arguments["past_key_values"]

        leaves, self._structure = pytree.tree_flatten(output, is_leaf=is_cache)
        self._is_cache = list(map(is_cache, leaves))
        results = [each for each in leaves if not is_cache(each)]
        need(all(map(torch.is_tensor, results)), "it returns more than tensors and its cache")
        need(all(len(each.appended) == 2 for each in traced), "not every layer appends once")
        return [*results, *(window for each in traced for window in each.appended)]

    def serves(self, extent: Extent) -> bool:
        """Whether the model's code would take the same branches for it."""
        sizes = open_sizes(extent)
        if sizes.keys() != self._open.keys():
            return False
        guards = self._guards or "True"
        return ShapeEnv().evaluate_guards_expression(guards, list(sizes.values()))

    def output_of(self, results: Sequence[torch.Tensor], cache: Any) -> Any:
        """What the model returns."""
        rest = iter(results)
        leaves = [cache if is_cache else next(rest) for is_cache in self._is_cache]
        return pytree.tree_unflatten(leaves, self._structure)


def open_sizes(extent: Extent) -> dict[str, int]:
    """PyTorch takes a symbolic size to be at least two."""
    return {name: size for name, size in vars(extent).items() if size > 1}


def symbol(shape_env: ShapeEnv, name: str, hint: int) -> Any:
    expression = shape_env.create_symbol(hint, ConstantSource(name))
    return shape_env.create_symintnode(expression, hint=hint)


def fake_inputs(call: Call, traced: Extent) -> list[torch.Tensor]:
    """All but the windows."""
    padding = torch.empty((traced.batch, traced.window), dtype=torch.bool)
    inputs = [padding, torch.empty((), dtype=torch.int64)]
    for each in call.tensors.values():
        batch = traced.batch if len(each) == call.extent.batch else 1
        inputs.append(torch.empty((batch, traced.tokens, *each.shape[2:]), dtype=each.dtype))
    if call.encoded is not None:
        for each, shape in zip(
            call.encoded.tensors(), call.encoded.shapes_for(traced), strict=True
        ):
            inputs.append(torch.empty(shape, dtype=each.dtype))
    return inputs
