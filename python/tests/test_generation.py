"""Generation with transformers: each step is one call, and appends to the cache in place."""

import copy
import gc
import mmap
import pickle
import threading
from pathlib import Path

import pytest
import torch
import transformers
from support import assert_close, growth
from transformers import DynamicCache, DynamicLayer

import graft

pytestmark = pytest.mark.filterwarnings("error:graft copies")

SIZES = {
    "vocab_size": 200,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DETAILS = {"return_dict_in_generate": True, "output_logits": True}


def decoder(kind="llama", **settings):
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def prompt(batch=1, length=7):
    ids = torch.randint(3, 200, (batch, length))
    mask = torch.arange(length) >= torch.arange(batch)[:, None]
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


def tokens(count):
    return {"max_new_tokens": count, "min_new_tokens": count}


def assert_generates_alike(fast, model, *args, **settings):
    """Returns what Graft generates."""
    results = []
    for each in (fast, model):
        torch.manual_seed(2)
        results.append(each.generate(*args, **copy.deepcopy(settings), **DETAILS))
    assert results[0].sequences.equal(results[1].sequences)
    assert_close(torch.stack(results[0].logits), torch.stack(results[1].logits))
    return results[0]


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "gpt2", "opt", "gpt_neox", "phi3"])
def test_a_token_is_one_call_and_compiles_nothing(kind):
    model = decoder(kind)
    fast = graft.compile(model)
    assert_generates_alike(fast, model, **prompt(3), **tokens(4))
    assert growth("region_calls", lambda: fast.generate(**prompt(3), **tokens(40))) == 40
    assert growth("compiles", lambda: fast.generate(**prompt(3), **tokens(60))) == 0


@pytest.mark.parametrize("weights", [None, "int8"])
def test_a_long_prompt_keeps_its_positions_in_a_relaxed_mode(weights):
    model, inputs = decoder(initializer_range=0.1), prompt(length=700) | tokens(2) | DETAILS
    actual = graft.compile(model, weights=weights, fpmath="any").generate(**inputs)
    assert_close(actual.logits[0], model.generate(**inputs).logits[0], 5e-2)


def test_the_ways_to_search_work_as_in_eager():
    model, helper = decoder(), decoder(num_hidden_layers=1)
    fast = graft.compile(model)
    for settings in (
        {"do_sample": True, "top_k": 20, "temperature": 1.5, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"repetition_penalty": 1.3, "prefill_chunk_size": 3},
    ):
        assert_generates_alike(fast, model, **prompt(2), **tokens(6), **settings)
    for settings in ({"assistant_model": helper}, {"guidance_scale": 1.5}):
        assert_generates_alike(fast, model, **prompt(), **tokens(6), **settings)
    embedded = model.get_input_embeddings()(prompt()["input_ids"])
    assert_generates_alike(fast, model, inputs_embeds=embedded, **tokens(3))


def test_streamers_and_stopping_rules_see_each_token():
    class Collector(list):
        put = list.append

        def end(self):
            self.append(None)

    model, given, seen = decoder(), prompt(), Collector()
    expected = model.generate(**given, **tokens(5))
    stops = [lambda ids, _scores, **_: torch.tensor([ids.shape[1] == expected.shape[1]])]
    actual = graft.compile(model).generate(
        **given, **tokens(50), streamer=seen, stopping_criteria=stops
    )
    assert actual.equal(expected) and seen.pop() is None
    assert torch.cat([each.view(1, -1) for each in seen], 1).equal(expected)


def test_the_cache_stays_in_its_place_as_windows_grow():
    model, addresses = decoder(), set()
    fast, cache = graft.compile(model), DynamicCache()

    def note(_ids, scores):
        addresses.add(cache.layers[1].values.data_ptr())
        return scores

    given = prompt(2, 250)
    fast.generate(**given, **tokens(280), past_key_values=cache, logits_processor=[note])
    assert len(addresses) == 1 and cache.get_seq_length() == 529
    assert_generates_alike(fast, model, **given, **tokens(12))


@pytest.mark.parametrize("second", ["graft", "eager", "a copy", "a pickle"])
def test_a_second_turn_goes_on_from_the_returned_cache(second):
    model = decoder()
    fast = graft.compile(model)
    first = fast.generate(**prompt(), **tokens(5), **DETAILS)
    cache = first.past_key_values
    kept = cache.layers[0].keys
    before = kept.clone()
    if second in ("a copy", "a pickle"):
        cache = copy.deepcopy(cache) if second == "a copy" else pickle.loads(pickle.dumps(cache))
    ids = torch.cat([first.sequences, prompt(1, 300)["input_ids"]], 1)
    settings = {"attention_mask": torch.ones_like(ids), **tokens(4), **DETAILS}
    actual = (model if second == "eager" else fast).generate(ids, past_key_values=cache, **settings)
    assert_close(torch.stack(actual.logits), torch.stack(model.generate(ids, **settings).logits))
    assert kept.equal(before)


def test_a_loop_of_ones_own_sees_every_change_to_the_model():
    model = decoder()
    fast, caches = graft.compile(model), (DynamicCache(), DynamicCache())
    layer = model.model.layers[0]
    changes = [
        lambda: None,
        lambda: layer.mlp.up_proj.weight.mul_(2),
        lambda: setattr(layer.mlp, "act_fn", torch.nn.Tanh()),
        lambda: setattr(layer.self_attn, "scaling", 0.01),
        lambda: [cache.crop(-2) for cache in caches],
        lambda: layer.mlp.register_forward_hook(lambda _module, _inputs, output: -output),
    ]
    for change in changes:
        change()
        ids = prompt(1, 3)["input_ids"]
        actual = fast(ids, past_key_values=caches[0])
        assert actual.past_key_values is caches[0]
        assert_close(actual.logits, model(ids, past_key_values=caches[1]).logits)
        assert_close(caches[0].layers[1].keys, caches[1].layers[1].keys)
        assert (type(caches[0].layers[0]) is DynamicLayer) == (change is changes[-1])


def test_what_is_no_step_says_why_and_is_still_right():
    sliding = decoder("mistral", sliding_window=4, num_hidden_layers=1)
    with pytest.warns(UserWarning, match="copies this model's cache .* full attention"):
        assert_generates_alike(graft.compile(sliding), sliding, **prompt(), **tokens(2))

    model = decoder(num_hidden_layers=1)
    mlp = model.model.layers[0].mlp
    mlp.forward = lambda x: setattr(mlp, "last", x) or x
    with pytest.warns(UserWarning, match="assigns to its attributes"):
        graft.compile(model).generate(**prompt(), **tokens(2))
    assert type(mlp.last) is torch.Tensor


def test_a_bad_token_raises_as_in_eager_and_leaves_the_cache_as_it_was():
    fast, cache = graft.compile(decoder()), DynamicCache()
    fast(torch.tensor([[5, 6]]), past_key_values=cache)
    with pytest.raises(IndexError):
        fast(torch.tensor([[5, 200]]), past_key_values=cache)
    assert cache.get_seq_length() == 2


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(vocab_size=200, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config), prompt(2)


def bart():
    sides = ("encoder", "decoder")
    sizes = {f"{side}_{name}": 2 for side in sides for name in ("layers", "attention_heads")}
    config = transformers.BartConfig(vocab_size=200, d_model=32, forced_eos_token_id=None, **sizes)
    return transformers.BartForConditionalGeneration(config), prompt(2) | {"num_beams": 2}


@pytest.mark.parametrize("make", [t5, bart])
def test_the_decoder_of_an_encoder_takes_steps_too(make):
    model, given = make()
    fast = graft.compile(model.eval())
    assert_generates_alike(fast, model, **given, **tokens(4))
    assert growth("compiles", lambda: fast.generate(**given, **tokens(30))) == 0


def test_threads_generate_at_once():
    model, prompts, results = decoder(), [prompt(1, length) for length in (3, 9, 20)], {}
    fast = graft.compile(model)

    def serve(index):
        results[index] = fast.generate(**prompts[index], **tokens(30))

    threads = [threading.Thread(target=serve, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, given in enumerate(prompts):
        assert results[index].equal(model.generate(**given, **tokens(30)))


def test_memory_is_flat_over_conversations_of_different_lengths():
    fast = graft.compile(decoder(hidden_size=256))

    def resident_after(lengths):
        for length in lengths:
            fast.generate(**prompt(1, length), **tokens(1 + length % 5))
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    # The first ones fill the bounded caches of plans and of compiled regions.
    before = resident_after(range(600, 0, -4))
    # Their caches of keys and values alone are 60 MiB.
    assert resident_after(range(3, 600, 6)) - before < 4 << 20
