"""What halp.torch.convert computes: presets against plain statements, layers against PyTorch's."""

import copy
import dataclasses

import ml_dtypes
import numpy as np
import pytest

from support import quantizers as plain

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")

from torch.utils.checkpoint import checkpoint  # noqa: E402

from halp.torch import Hadamard, Operand, Quantize, Recipe, recipes, report  # noqa: E402

nn = torch.nn


def convert(model, recipe, **options):
    return halp.torch.convert(model, recipe, quiet=True, **options)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def linear(w, recipe, **options):
    layer = nn.Linear(*w.shape[::-1], bias=False)
    layer.weight.data = w.clone()
    return convert(layer, recipe, **options)


def products(layer, x, g):
    x = x.clone().requires_grad_()
    y = layer(x)
    return y.detach(), *torch.autograd.grad(y, (x, layer.weight), g)


def assert_product(found, a, b):
    """a·bᵀ, summed in float32 in any order."""
    a, b = np.float64(a), np.float64(b)
    assert (abs(found.numpy() - a @ b.T) <= a.shape[1] * 2.0**-24 * (abs(a) @ abs(b).T)).all()


X, W, G = normal(160, 144), normal(136, 144, seed=1) / 30, normal(160, 136, seed=2) * 1e-5
OPERANDS = [(a.numpy(), b.numpy()) for a, b in ((X, W), (G, W.T), (G.T, X.T))]
TE_SIGNS = "+++-+------+-+--"


def bf16(x):
    return x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)


def blockwise(rule):
    run, square = (lambda x: rule(x, (1, 128))), (lambda x: rule(x, (128, 128)))
    return [(run, square), (run, square), (run, run)]


def torchao_block(x, tile):
    s = np.float32(448 / np.maximum(np.float64(plain.amax(x, tile)), 1e-12))
    return plain.cast(x * s, plain.E4M3) * (1 / s)


STATEMENTS = {
    "te/fp8-current": [
        (plain.te_fp8,) * 2,
        *[(lambda x: plain.te_fp8(x, plain.E5M2), plain.te_fp8)] * 2,
    ],
    "te/fp8-blockwise": blockwise(lambda x, tile: plain.te_fp8(x, tile=tile, power=True)),
    "deepseek/fp8": blockwise(plain.deepgemm),
    "torchao/fp8-blockwise": blockwise(torchao_block),
    "te/mxfp8": [(plain.te_mxfp8,) * 2] * 3,
    "e3m2fn": [(lambda x: plain.cast(x, ml_dtypes.float6_e3m2fn),) * 2] * 3,
}


@pytest.mark.parametrize("name", STATEMENTS)
def test_a_preset_follows_its_description(name):
    found = products(linear(W, name), X, G)
    for result, pair, rules in zip(found, OPERANDS, STATEMENTS[name], strict=True):
        assert_product(result, *(rule(x) for rule, x in zip(rules, pair, strict=True)))


def test_nvfp4_follows_its_description_once_its_gradients_round_to_nearest():
    preset = recipes["te/nvfp4"]
    backward = {
        name: (
            dataclasses.replace(getattr(preset, name)[0], rounding="near"),
            getattr(preset, name)[1],
        )
        for name in ("input_gradient", "weight_gradient")
    }
    x, g = ((t * 8).round() / 8 for t in (X, G * 1e5))  # So that no sum of the transform rounds.
    y, for_x, for_w = products(linear(W, dataclasses.replace(preset, **backward)), x, g)
    x, w, g = x.numpy(), W.numpy(), g.numpy()
    assert_product(y, plain.te_nvfp4(x), plain.te_nvfp4(w, (16, 16)))
    assert_product(for_x, plain.te_nvfp4(g), plain.te_nvfp4(w, (16, 16)).T)
    assert_product(
        for_w, *(plain.te_nvfp4(bf16(plain.hadamard(t.T.copy(), TE_SIGNS))) for t in (g, x))
    )


@pytest.mark.parametrize("name", ["tseng/mxfp4", "te/nvfp4"])
def test_stochastic_gradients_are_unbiased(name):
    x, w, g, draws = X[:48, :16], W[:40, :16], G[:48, :40], 400
    means = [(g.numpy(), w.T.numpy()), (g.T.numpy(), x.T.numpy())]
    if (
        name == "te/nvfp4"
    ):  # Only G is stochastic, and the rounded scales of its blocks may clip it.
        means[1] = [bf16(plain.hadamard(t.copy(), TE_SIGNS)) for t in means[1]]
        for i, ((a, b), tile) in enumerate(zip(means, [(16, 16), (1, 16)], strict=True)):
            quotient, scale = plain.te_nvfp4_parts(a)
            means[i] = np.clip(quotient, -6, 6) * scale, plain.te_nvfp4(b, tile)
    torch.manual_seed(0)
    layer = linear(w, name)
    samples = list(zip(*(products(layer, x, g)[1:] for _ in range(draws)), strict=True))
    for found, (a, b) in zip(map(torch.stack, samples), means, strict=True):
        scores = (found.mean(0) - torch.from_numpy(a @ b.T)) / found.std(0) * draws**0.5
        # Without a bias each score is about standard normal. A bias of one deviation gives 20.
        assert scores.abs().max() < 5
        assert 0.8 < scores.square().mean() < 1.25


def test_a_transform_leaves_a_product_as_it_is_whatever_its_length():
    operand = Operand("fp64", transform=Hadamard(32))
    layer, x, g = linear(W.double(), operand), X[:50].double(), G[:50].double()
    for found, exact in zip(
        products(layer, x, g), (x @ W.double().T, g @ W.double(), g.T @ x), strict=True
    ):
        assert (found - exact).abs().max() < 200 * 2.0**-52 * exact.abs().max()


def test_a_delayed_scale_comes_from_the_passes_before():
    operand = Operand("e4m3fn", "delayed", history=2, margin=1)
    layer = linear(torch.eye(144), Recipe(forward=(operand, None)))
    module = Quantize("e4m3fn", "e5m2", scale="delayed", history=2, margin=1)
    top = X.abs().max().item()
    # The size of each input, and that of the greatest of the last two that were not zero.
    for size, remembered in [
        (8, 0),
        (1, 8),
        (0, 8),
        (2, 8),
        (64, 2),
        (np.inf, 64),
        (1, 64),
        (1, 64),
        (1, 1),
    ]:
        x = (X * size).requires_grad_()
        outputs = layer(x), module(x)
        (gradient,) = torch.autograd.grad(outputs[1], x, x.detach())
        for found, dtype in zip(
            (*outputs, gradient), (plain.E4M3, plain.E4M3, plain.E5M2), strict=True
        ):
            expected = plain.te_fp8(x.detach().numpy(), dtype, a=2 * remembered * top)
            assert np.array_equal(found.detach(), expected), size


def test_each_product_has_its_accumulator():
    sums = "h100", "b200,chunk=64,outer=fp32", "bf16"
    found = products(linear(W, "deepseek/fp8", accumulate=sums), X, G)
    tiles = (128, (128, 128)), (128, (128, 128)), 128
    for result, (a, b), accumulate, tile in zip(found, OPERANDS, sums, tiles, strict=True):
        assert np.array_equal(
            result, halp.matmul(a, b.T, "e4m3fn", accumulate, scale="deepgemm", tile=tile)
        )


def test_pytorchs_leave_to_narrow_its_products_changes_nothing():
    layer = linear(W, "te/fp8-current")
    torch.set_float32_matmul_precision("medium")
    try:
        y = layer(X).detach()
    finally:
        torch.set_float32_matmul_precision("highest")
    a, b = (np.float64(plain.te_fp8(x)) for x in OPERANDS[0])
    assert (abs(y.numpy() - a @ b.T) <= 2.0**-24 * abs(a @ b.T) + 1e-13).all()  # Rounded once.


# In float64 and with no format, a converted layer must be PyTorch's own, up to the order of sums.


def assert_same_function(model, call, recipe=None, **options):
    model = model.double()
    converted = convert(copy.deepcopy(model), recipe or Recipe("fp64", "fp64", "fp64"), **options)
    results = []
    for each in (model, converted):
        outputs = call(each)
        outputs = [
            y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if y is not None
        ]
        sum((y * normal(*y.shape)).sum() for y in outputs).backward()
        results.append([*outputs, *(p.grad for p in each.parameters() if p.grad is not None)])
    torch.testing.assert_close(*results, rtol=1e-11, atol=1e-11)
    return report(converted).query("product == 'forward' and operand == 'input' and elements > 0")


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(5, 3), (5,)),
        (lambda: nn.Linear(5, 3), (2, 0, 5)),
        (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2), (2, 4, 11)),
        (lambda: nn.Conv2d(4, 6, (2, 3), padding="same", groups=2, bias=False), (2, 4, 5, 6)),
        (lambda: nn.Conv2d(3, 3, 3, (1, 2), 1, groups=3, padding_mode="reflect"), (3, 5, 6)),
        (lambda: nn.Conv3d(2, 3, 2, padding=1, padding_mode="circular"), (2, 2, 3, 4, 3)),
    ],
)
@pytest.mark.parametrize("accumulate", [None, "fp64"])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_a_layer_computes_what_it_did(make, shape, accumulate):
    x = normal(*shape).double()
    assert_same_function(
        nn.Sequential(nn.PReLU(), make(), nn.ReLU(inplace=True)),
        lambda m: m(x),
        accumulate=accumulate,
    )


def test_a_convolutions_blocks_lie_along_its_windows():
    layer, x = convert(nn.Conv2d(8, 4, 3, bias=False), "te/mxfp8"), normal(2, 8, 5, 5)
    windows = nn.functional.unfold(x, 3).mT.flatten(0, 1)
    operands = (plain.te_mxfp8(t.detach().numpy()) for t in (windows, layer.weight.flatten(1)))
    assert_product(layer(x).detach().movedim(1, -1).flatten(0, 2), *operands)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ({}, {"attn_mask": torch.ones(5, 7).triu(3).bool()}),
        ({"kdim": 4, "vdim": 4, "bias": False}, {"need_weights": False}),
        (
            {"add_bias_kv": True, "add_zero_attn": True},
            {"key_padding_mask": torch.eye(3, 7).bool()},
        ),
        (
            {},
            {
                "attn_mask": torch.ones(5, 7).triu(3).bool(),
                "key_padding_mask": torch.eye(3, 7).bool(),
                "need_weights": False,
            },
        ),
        (
            {"batch_first": True},
            {"attn_mask": normal(6, 5, 7).double(), "average_attn_weights": False},
        ),
    ],
)
@pytest.mark.parametrize("attention", [False, True])
def test_multihead_attention_computes_what_it_did(options, keywords, attention):
    q, k = normal(5, 3, 8).double(), normal(7, 3, options.get("kdim", 8), seed=1).double()
    if options.get("batch_first"):
        q, k = q.transpose(0, 1), k.transpose(0, 1)
    layer = nn.MultiheadAttention(8, 2, **options)
    ran = assert_same_function(layer, lambda m: m(q, k, k * 2, **keywords), attention=attention)
    assert set(ran["layer"]) == {
        "q_proj",
        "k_proj",
        "v_proj",
        "out_proj",
        *["scores", "context"] * attention,
    }


class OwnAttention(nn.Module):
    def __init__(self, attend):
        super().__init__()
        self.qkv, self.attend = nn.Linear(4, 12), attend

    def forward(self, x):
        return self.attend(*self.qkv(x).chunk(3, -1))


sdpa = nn.functional.scaled_dot_product_attention


@pytest.mark.parametrize(
    "attend",
    [
        lambda q, k, v: (q @ k.mT).softmax(-1) @ v,
        lambda q, k, v: torch.bmm(torch.baddbmm(q[0, ..., :1], q[0], k[0].mT, alpha=2), v[0]),
        lambda q, k, v: sdpa(q, k, v, is_causal=True, scale=0.3),
        lambda q, k, v: sdpa(q, k, v, torch.ones(5, 5).triu(1).bool()),  # The last sees nothing.
        lambda q, k, v: sdpa(q, k[:, :2], v[:, :2], enable_gqa=True),
    ],
)
def test_attention_of_any_spelling_computes_what_it_did(attend):
    x = normal(2, 4, 5, 4).double()
    ran = assert_same_function(OwnAttention(attend), lambda m: m(x), attention=True)
    assert set(ran["layer"]) == {"qkv", "scores", "context"}


def test_attentions_products_are_quantised():
    model = OwnAttention(lambda q, k, v: (q @ k.mT, k.mT @ v))
    convert(model, "te/fp8-current", attention=True, skip=["qkv"])
    x = normal(3, 5, 4)
    q, k, v = (plain.te_fp8(t.flatten(0, 1).detach().numpy()) for t in model.qkv(x).chunk(3, -1))
    first, second = (y[1].detach() for y in model(x))
    assert_product(first, q[5:10], k[5:10])  # One scale serves the whole stack.
    assert_product(second, k[5:10].T, v[5:10].T)


def test_scores_do_not_pass_through_16_bits():
    model = OwnAttention(lambda q, k, v: sdpa(q * 1000, k * 1000, v)).half()
    x = normal(3, 5, 4).half()
    expected = model(x)  # The scores overflow float16, and each query takes one value.
    assert torch.equal(convert(model, "fp16", attention=True, skip=["qkv"])(x), expected)


@pytest.mark.parametrize(
    ("attend", "message"),
    [
        (lambda q, k, v: torch.einsum("bid,bjd->bij", q, k), "called none of"),
        (lambda q, k, v: torch.einsum("bid,bjd->bij", q, k) @ v, "halp saw 1"),
        (lambda q, k, v: sdpa(q @ v[:, :4], k, v), "halp saw 3"),
        (lambda q, k, v: sdpa(q, k, v, torch.ones(5, 5).byte()), "not torch.uint8"),
        (lambda *qkv: checkpoint(sdpa, *qkv, use_reentrant=True), "the whole module"),
    ],
)
def test_attention_that_cannot_be_followed_is_an_error(attend, message):
    model = convert(OwnAttention(attend), "bf16", attention=True)
    with pytest.raises(halp.InputError, match=message):
        model(normal(3, 5, 4))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_pytorchs_fused_encoder_does_not_bypass_the_recipe():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = convert(nn.TransformerEncoder(layer, 1), "e4m3fn").eval()

    @torch.no_grad()
    def run():
        padding = torch.arange(5) >= torch.tensor([[3], [5]])
        return model(normal(2, 5, 8), src_key_padding_mask=padding)

    run()
    forward = report(model).query("product == 'forward'")
    assert (len(forward), (forward["error"] > 0.01).all()) == (12, True)

    convert(model, None)
    assert not run()[0, 3:].any()  # Its nested tensors are back, and drop the padding.
    convert(model.layers[0], "e4m3fn")
    with pytest.raises(halp.InputError, match="no nested tensor"):
        run()


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_a_hugging_face_model_computes_what_it_did(implementation):
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 11, "n_positions": 8}
    config = transformers.GPT2Config(
        **sizes, bos_token_id=0, eos_token_id=0, attn_implementation=implementation
    )
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.arange(6)[None]
    ran = assert_same_function(model, lambda m: m(ids).logits, attention=True, skip=["lm_head"])
    ends = {name.removeprefix("transformer.h.0.") for name in ran["layer"]}
    assert ends == {
        "attn.scores",
        "attn.context",
        "attn.c_attn",
        "attn.c_proj",
        "mlp.c_fc",
        "mlp.c_proj",
    }

    turned = transformers.pytorch_utils.Conv1D(136, 144)
    turned.weight.data = W.T.contiguous()
    y, for_x, for_w = products(convert(turned, "deepseek/fp8", accumulate="h100"), X, G)
    expected = products(linear(W, "deepseek/fp8", accumulate="h100"), X, G)
    assert all(map(torch.equal, (y, for_x, for_w.T), expected))


def test_the_report_counts_what_rounding_did():
    layer = linear(torch.eye(4), Recipe(forward=("e2m1fn", None), weight_gradient=("e5m2", None)))
    x = torch.tensor([[0.1, 0, 9, 1.1]])
    layer(x), layer(x)
    assert report(layer).iloc[1][["elements", "operand"]].tolist() == [0, "gradient"]
    assert report(layer).iloc[1][["error", "clipped"]].isna().all()
    layer(x).backward(torch.tensor([[1e6, 1, 1, 1.1]]))
    first, second = report(layer, reset=True).to_dict("records")
    assert (first["format"], first["elements"], first["underflow"], first["clipped"]) == (
        "e2m1fn",
        12,
        0.25,
        0.25,
    )
    assert first["error"] == pytest.approx(
        np.linalg.norm([0.1, 3, 0.1]) / x.norm().item(), rel=1e-6
    )
    assert second["nonfinite"] == 0.25
    assert second["error"] == pytest.approx(0.1 / np.linalg.norm([1, 1, 1.1]), rel=1e-6)
    assert report(layer)["elements"].tolist() == [0, 0]


def test_the_plot_has_a_mark_for_each_row_of_the_report():
    from matplotlib.figure import Figure

    model = convert(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)), "mxfp4")
    with pytest.raises(halp.InputError, match="run the model first"):
        halp.torch.plot_report(model)
    model(normal(3, 4)).sum().backward()
    frame = report(model).query("elements > 0")
    ax = halp.torch.plot_report(frame, ax=Figure().subplots())
    assert sorted(x for line in ax.lines for x in line.get_xdata()) == sorted(frame["error"])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "1"]
