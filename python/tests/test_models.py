"""Whole models with random weights, through torch.compile, graft.compile and torch.export."""

import copy
import io
import pickle

import diffusers
import pytest
import sentence_transformers
import torch
import transformers
from support import assert_close, compiled, growth, mlp
from torch import nn
from torch._dynamo.utils import counters

import graft

SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "vocab_size": 256,
}


def test_bert_takes_new_shapes_with_one_trace_and_one_copy_of_its_weights():
    model = transformers.BertModel(transformers.BertConfig(**SMALL)).eval()
    fast, sizes = compiled(model, dynamic=True), set()
    for batch, length in ((3, 11), (2, 30), (5, 7)):
        tokens, mask = (
            torch.randint(256, (batch, length)),
            torch.ones(batch, length, dtype=torch.long),
        )
        mask[0, 4:] = 0
        assert_close(fast(tokens, mask).last_hidden_state, model(tokens, mask).last_hidden_state)
        sizes.add((counters["stats"]["unique_graphs"], graft.statistics().bytes))
    assert len(sizes) == 1 and min(sizes.pop()) > 0
    assert graft.explain(model, tokens, mask).share_of_flops == 1


def test_llama_generates_the_same_logits_and_tokens():
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(num_key_value_heads=2, **SMALL)
    ).eval()
    prompt = torch.randint(3, 256, (1, 6))
    settings = {
        "max_new_tokens": 12,
        "min_new_tokens": 12,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    expected = model.generate(prompt, **settings)
    calls = graft.statistics().region_calls
    actual = graft.compile(model).generate(prompt, **settings)
    assert graft.statistics().region_calls == calls + 12
    assert actual.sequences.equal(expected.sequences)
    wanted = torch.stack(expected.logits)
    limit = 2e-5 * wanted.abs().max().item()
    torch.testing.assert_close(torch.stack(actual.logits), wanted, rtol=0, atol=limit)


def tokens():
    return torch.randint(200, (2, 12)), (torch.arange(12) < torch.tensor([[9], [12]])).long()


def from_config(name, *inputs, **settings):
    config = getattr(transformers, f"{name}Config")(**settings)
    return getattr(transformers, f"{name}Model")(config), inputs


def whisper_encoder():
    heads = {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
    sizes = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 20}
    model, inputs = from_config("Whisper", torch.randn(1, 80, 40), **heads, **sizes)
    return model.encoder, inputs


def efficientnet():
    sizes = {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320}
    model, inputs = from_config("EfficientNet", torch.randn(2, 3, 64, 64), **sizes)
    # With the usual initial weights, its activations vanish.
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            layer.reset_parameters()
    return model, inputs


def unet():
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32,
    )
    return model, (torch.randn(1, 4, 16, 16), torch.tensor(5), torch.randn(1, 7, 32))


def transformer_encoder(**settings):
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True, **settings)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return model, (torch.randn(2, 12, 64), None, tokens()[1] == 0)


def image(side):
    return torch.randn(2, 3, side, side)


MODELS = {
    "bert": lambda: from_config("Bert", *tokens(), **SMALL),
    "vit": lambda: from_config("ViT", image(32), image_size=32, **SMALL),
    "resnet": lambda: from_config("ResNet", image(40), hidden_sizes=[32, 64], depths=[2, 1]),
    "gpt2": lambda: from_config(
        "GPT2", tokens()[0], n_embd=64, n_layer=2, n_head=4, use_cache=False
    ),
    "whisper": whisper_encoder,
    "encoder": transformer_encoder,
    "pre-norm encoder": lambda: transformer_encoder(norm_first=True, activation="gelu"),
    "attention": lambda: (nn.MultiheadAttention(64, 4), [torch.randn(9, 2, 64)] * 3),
    "swin": lambda: from_config(
        "Swin", image(56), image_size=56, embed_dim=16, depths=[2, 2], num_heads=[2, 2]
    ),
    "efficientnet": efficientnet,
    "wav2vec2": lambda: from_config("Wav2Vec2", torch.randn(1, 4000), conv_dim=(32,) * 7, **SMALL),
    "unet": unet,
}


def first_of(results):
    return results if torch.is_tensor(results) else results[0]


@pytest.mark.parametrize("way", ["traced", "exported"])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_one_region(name, way):
    model, inputs = MODELS[name]()
    model.eval()
    fast = graft.compile(model if way == "traced" else torch.export.export(model, tuple(inputs)))
    assert_close(first_of(fast(*inputs)), first_of(model(*inputs)))
    assert growth("region_calls", lambda: fast(*inputs)) == 1
    assert growth("fills", lambda: fast(*inputs)) == 0


def test_autocast_is_one_region_whose_weights_are_cast_once():
    model, inputs = MODELS["bert"]()
    fast = graft.compile(model.eval())
    with torch.autocast("cpu"):
        assert_close(fast(*inputs)[0], model(*inputs)[0], 3e-2)
        assert growth("region_calls", lambda: fast(*inputs)) == 1
        assert growth("fills", lambda: fast(*inputs)) == 0


def test_a_saved_program_takes_new_shapes_and_is_not_traced():
    model, inputs = from_config("Bert", *tokens(), return_dict=False, **SMALL)
    sizes = {0: torch.export.Dim("batch", max=8), 1: torch.export.Dim("length", max=64)}
    file = io.BytesIO()
    torch.export.save(torch.export.export(model.eval(), inputs, dynamic_shapes=[sizes] * 2), file)
    fast = graft.compile(torch.export.load(file))
    for shape in ((1, 1), (3, 20)):
        ids, mask = torch.randint(200, shape), torch.ones(shape, dtype=torch.long)
        assert_close(fast(ids, mask)[0], model(ids, mask)[0])
        assert growth("region_calls", fast, ids, mask) == 1
    assert not counters["aot_autograd"]
    with pytest.raises(AssertionError, match="Guard failed"):
        fast(torch.zeros(9, 3, dtype=torch.long), torch.ones(9, 3, dtype=torch.long))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(5))

    def forward(self, x):
        y = x.exp()
        y.view(-1)[:5].add_(self.total)
        self.total += y[0]
        x.mul_(2)
        return y + self.total


def test_an_exported_program_keeps_its_writes():
    model, x = Counting(), torch.randn(3, 5)
    fast, y = graft.compile(torch.export.export(copy.deepcopy(model), (x.clone(),))), x.clone()
    for _ in range(3):
        assert_close(fast(x), model(y))
    assert x.equal(y)
    assert growth("region_calls", lambda: fast(x)) > 0


def test_an_exported_program_that_gets_another_type_runs_in_pytorch():
    fast = graft.compile(torch.export.export(nn.GELU(), (torch.randn(4),)))
    x = torch.randn(4, dtype=torch.float64)
    with pytest.warns(UserWarning, match="was traced as torch.float32"):
        assert fast(x).equal(nn.GELU()(x))


def test_the_encoder_of_generate_runs_on_graft_too():
    sizes = {
        "vocab_size": 99,
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 64,
        "num_layers": 1,
        "num_heads": 4,
    }
    config = transformers.T5Config(decoder_start_token_id=0, **sizes)
    model, prompt = transformers.T5ForConditionalGeneration(config).eval(), tokens()[0] % 99
    fast, settings = graft.compile(model), {"max_new_tokens": 3, "min_new_tokens": 3}
    assert fast.generate(prompt, **settings).equal(model.generate(prompt, **settings))
    assert growth("region_calls", lambda: fast.get_encoder()(prompt)) > 0
    assert growth("region_calls", lambda: model.generate(prompt, **settings)) == 0


@pytest.fixture
def saved_bert(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "sat", "down"]
    transformers.BertTokenizer({word: id for id, word in enumerate(words)}).save_pretrained(
        tmp_path
    )
    transformers.BertModel(transformers.BertConfig(**SMALL)).save_pretrained(tmp_path)
    return str(tmp_path)


def test_encode_runs_on_graft(saved_bert):
    model = sentence_transformers.SentenceTransformer(saved_bert, device="cpu")
    fast, sentences = graft.compile(model), ["a cat sat down", "a cat"]
    expected = model.encode(sentences, convert_to_tensor=True)
    assert_close(fast.encode(sentences, convert_to_tensor=True), expected)
    assert growth("region_calls", lambda: fast.encode(sentences)) == 1


def test_a_pipeline_runs_on_graft(saved_bert):
    model = transformers.AutoModel.from_pretrained(saved_bert)
    eager, fast = (
        transformers.pipeline("feature-extraction", model=each, tokenizer=saved_bert)
        for each in (model, graft.compile(model))
    )
    assert_close(torch.tensor(fast("a cat sat")), torch.tensor(eager("a cat sat")))
    assert growth("region_calls", lambda: fast("a cat sat")) == 1


def test_many_models_do_not_meet_the_recompile_limit():
    for width in range(1, 2 * torch._dynamo.config.recompile_limit):
        fast, x = graft.compile(nn.Sequential(nn.Linear(4, width), nn.ReLU())), torch.randn(2, 4)
        assert growth("region_calls", fast, x) == 1


def test_the_result_stands_in_for_the_model_and_can_be_copied():
    model, x = mlp(), torch.randn(3, 64)
    fast = graft.compile(model, fpmath="strict")
    assert isinstance(fast, nn.Sequential) and fast.state_dict().keys() == model.state_dict().keys()
    assert fast.train().training and model.training and not fast.eval().training
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert twin[0].weight is not model[0].weight
        assert_close(twin(x), model(x))
        assert growth("region_calls", twin, x) == 1
    assert_close(graft.compile(nn.Sequential(fast, nn.Tanh()))(x), model(x).tanh())
