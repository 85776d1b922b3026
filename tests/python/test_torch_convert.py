"""A converted model among PyTorch's other tools, and what convert says and refuses."""

import copy
import io
import pickle

import pytest

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")

from torch.utils.checkpoint import checkpoint  # noqa: E402

from halp.torch import Hadamard, Operand, Quantize, Recipe, convert, recipes, report  # noqa: E402

nn = torch.nn
X = torch.randn(3, 20, 16, generator=torch.Generator().manual_seed(0))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)

    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1))


def model_of(recipe, attention=False):
    torch.manual_seed(0)
    shared = nn.Linear(16, 16)
    model = nn.Sequential(
        shared, nn.ReLU(inplace=True), Attention() if attention else nn.Identity(), shared
    )
    return convert(model, recipe, attention=attention, quiet=True) if recipe else model


def steps(model, call=None, seed=1):
    """All the results of three steps, in which the inputs and the weights grow."""
    torch.manual_seed(seed)
    results = []
    for size in (1, 3, 9):
        x = (X * size).requires_grad_()
        y = (call or model)(x)
        y.backward(y.detach())
        results += [y.detach(), x.grad, *(p.grad for p in model.parameters())]
        model.zero_grad()
        model[0].weight.data *= 1.3
    return results


def equal(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("name", recipes)
def test_a_preset_keeps_the_state_dict_and_a_seed_repeats_it(name):
    plain, model = model_of(None), model_of(name)
    assert list(model.state_dict()) == list(plain.state_dict())
    model.load_state_dict(plain.state_dict())
    first = steps(model)
    assert not any(map(torch.equal, first, steps(plain)))
    assert equal(first, steps(model_of(name)))
    assert equal(first, steps(model_of(name), seed=2)) == (name not in ("te/nvfp4", "tseng/mxfp4"))
    assert recipes[name].source


@pytest.mark.parametrize("name", recipes)
def test_an_empty_batch_gives_no_gradient(name):
    """An expert of a mixture may get no token."""
    layer = model_of(name)[0]
    x = X[:0].requires_grad_()
    Quantize("e4m3fn", "e5m2", scale="delayed")(layer(x)).sum().backward()
    assert x.grad.shape == x.shape
    assert not layer.weight.grad.any()


def test_halp_seed_repeats_a_run_by_itself():
    def run(seed, torch_seed):
        halp.seed(seed)
        return steps(model_of("tseng/mxfp4"), seed=torch_seed)

    assert equal(run(1, 1), run(1, 2))
    assert not equal(run(1, 1), run(2, 1))


STATEFUL = ["te/fp8-delayed", Operand("mxfp4", rounding="stoc", transform=Hadamard())]


@pytest.mark.parametrize("recipe", STATEFUL)
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_nothing(recipe, reentrant):
    model = model_of(recipe, attention=True)
    found = steps(model, lambda x: checkpoint(model, x, use_reentrant=reentrant))
    assert equal(found, steps(model_of(recipe, attention=True)))


@pytest.mark.parametrize("quantize", [False, True])
def test_a_recomputation_finds_its_own_pass_among_those_of_one_amax(quantize):
    def gradient(call):
        model = model_of("te/fp8-delayed")
        if quantize:
            model[0] = Quantize("e4m3fn", scale="delayed")
        x = X.clamp(-0.7, 0.7).requires_grad_()
        (call(model, x[0]) * call(model, x[1])).sum().backward()
        return [x.grad, model[3].weight.grad]

    found = gradient(lambda model, x: checkpoint(model, x, use_reentrant=False))
    assert equal(found, gradient(lambda model, x: model(x)))


def assert_compiling_changes_nothing(model, **options):
    torch.compiler.reset()
    eager = copy.deepcopy(model)
    assert equal(steps(model, torch.compile(model, fullgraph=True, **options)), steps(eager))
    assert report(model).equals(report(eager))


@pytest.mark.parametrize("recipe", ["te/nvfp4", "te/fp8-delayed"])
def test_compiling_changes_nothing(recipe):
    assert_compiling_changes_nothing(model_of(recipe, attention=True), backend="aot_eager")


@pytest.mark.slow
def test_inductor_keeps_the_state_that_the_operators_change():
    # With nothing but products, and no search for vector instructions, it compiles no C++.
    model = nn.Sequential(*(nn.Linear(16, 16, bias=False) for _ in range(2)))
    convert(model, "te/fp8-delayed", quiet=True)
    assert_compiling_changes_nothing(model, options={"cpp.vec_isa_ok": False})


def test_scaled_functions_compile_and_pass_pytorchs_checks():
    quantize = Quantize("e4m3fn", "e5m2", scale="amax", axis=-1)

    def function(x):
        y = halp.round(quantize(x), "int8", scale=0.02)
        return halp.matmul(y, x[0].T, "e4m3fn", "h100", scale="te", tile=("row", (2, 8)))

    torch.compiler.reset()
    x = X.clone().requires_grad_()
    outputs = function(x), torch.compile(function, fullgraph=True, backend="aot_eager")(x)
    assert equal(*([y, *torch.autograd.grad(y.sum(), x)] for y in outputs))
    layer = model_of("te/mxfp8")[0]
    arguments = x[0].detach(), layer.weight, layer.halp_state, None, layer.halp_text, 0, x.dtype
    checks = "test_faketensor", "test_autograd_registration", "test_aot_dispatch_static"
    torch.library.opcheck(
        torch.ops.halp.product.default, (*arguments, False, True, False), test_utils=checks
    )


def test_quantize_scales_each_direction():
    x, g = X.clone().requires_grad_(), X.flip(0) * 1e-9
    y = Quantize("e4m3fn", "e5m2", scale=0.25, backward_scale="amax")(x)
    y.backward(g)
    assert y.tolist() == halp.round(X.numpy(), "e4m3fn", scale=0.25).tolist()
    assert x.grad.tolist() == halp.round(g.numpy(), "e5m2", scale="amax").tolist()
    rows = torch.rand(20, 1) + 1
    assert (
        halp.round(X, "int8", scale=rows).tolist()
        == halp.round(X.numpy(), "int8", scale=rows.numpy()).tolist()
    )


def test_vmap_gives_each_samples_own_gradient():
    model = model_of("torchao/fp8-tensorwise", attention=True)
    weights = dict(model.named_parameters())

    def loss(weights, x):
        return torch.func.functional_call(model, weights, x[None]).square().sum()

    found = torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(weights, X)["2.qkv.weight"]
    assert equal(
        found, [torch.autograd.grad(loss(weights, x), weights["2.qkv.weight"])[0] for x in X]
    )


def test_second_derivatives_and_tangents_are_of_the_unrounded_product():
    layer = convert(nn.Linear(16, 4, bias=False), "mxfp4", quiet=True)
    x, v = X[0].clone().requires_grad_(), X[1]
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    torch.testing.assert_close(
        torch.autograd.grad(slope, layer.weight, v)[0], v.sum(0).expand(4, 16)
    )
    torch.testing.assert_close(torch.func.jvp(layer, (X[0],), (v,))[1], v @ layer.weight.T)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_narrow_models_round_only_the_result_again(dtype):
    layer, x = (
        convert(nn.Linear(16, 8, bias=False), "te/fp8-current", quiet=True),
        X.clone().requires_grad_(),
    )
    layer.weight.data = layer.weight.data.to(dtype).float()
    with torch.autocast("cpu", dtype):
        y = layer(x)
        y.sum().backward()
    assert (y.dtype, x.grad.dtype, layer.weight.grad.dtype) == (dtype, torch.float32, torch.float32)
    assert torch.equal(y, layer(X.to(dtype).float()).to(dtype))
    before = report(layer)
    assert report(layer.to(dtype)).equals(before)
    assert torch.equal(y, layer(X.to(dtype)))


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "copier", [copy.deepcopy, saved_and_loaded, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_goes_on_from_the_same_history(copier):
    model = model_of("te/fp8-delayed", attention=True)
    steps(model)
    twin = copier(model)
    assert equal(steps(twin), steps(model))


def test_inference_mode_and_export():
    with torch.inference_mode():
        model = convert(model_of(None), "te/mxfp8", quiet=True)
        expected = model(X)
    model = model_of("te/mxfp8")
    assert torch.equal(torch.export.export(model, (X * 2,)).module()(X), expected)


def test_a_recipe_can_be_replaced_and_taken_away():
    model, plain = model_of("te/nvfp4", attention=True), model_of(None, attention=True)
    convert(model, "e5m2", quiet=True)
    assert set(report(model)["layer"]) == {"0", "2.qkv"}
    assert "recipe='e5m2'" in repr(model[0])
    assert isinstance(model[0], nn.Linear)
    convert(model, None)
    assert [type(x) for x in model.modules()] == [type(x) for x in plain.modules()]
    assert vars(model[0]).keys() == vars(plain[0]).keys()
    assert (list(model.buffers()), model[0]._forward_pre_hooks) == ([], {})
    assert equal(steps(model), steps(plain))


@pytest.mark.parametrize("converts_first", [False, True])
def test_a_parametrization_comes_and_goes_in_any_order(converts_first):
    def normed(layer):
        return nn.utils.parametrizations.weight_norm(layer)

    layer = nn.Linear(16, 4)
    if converts_first:
        normed(convert(layer, "bf16", quiet=True))
    else:
        convert(normed(layer), "bf16", quiet=True)
    plain = convert(copy.deepcopy(layer), None)
    assert torch.equal(plain(X), nn.functional.linear(X, layer.weight, layer.bias))
    expected = convert(layer, "e5m2", quiet=True)(X)
    assert not torch.equal(expected, plain(X))
    nn.utils.parametrize.remove_parametrizations(layer, "weight")
    assert torch.equal(layer(X), expected)
    assert type(convert(layer, None)) is nn.Linear


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_it_says_what_it_converted_and_what_it_left(capsys):
    layers = {"a": Attention(), "b": nn.Conv2d(1, 1, 1), "c": Doubled(2, 2), "d": nn.LSTM(2, 2)}
    layers |= {"e": nn.LazyLinear(2), "f": nn.LayerNorm(2), "head": nn.Sequential(nn.Linear(2, 2))}
    model = nn.ModuleDict({"body": nn.ModuleDict(layers)})
    assert convert(model, "deepseek/fp8", skip=["head"], accumulate="h100") is model
    assert capsys.readouterr().out == (
        "Converted to deepseek/fp8 with h100 sums: 1 Linear, 1 Conv2d. Left: body.a (the products "
        "of attention); body.c (has a forward of its own); body.d (LSTM); body.e (lazy, so run the "
        "model once first); body.head.0 (skipped).\n"
    )
    assert set(report(model)["layer"]) == {"body.a.qkv", "body.b"}

    normed = nn.utils.parametrizations.weight_norm(nn.ConvTranspose1d(2, 2, 1))
    convert(nn.Sequential(layers["b"], nn.Linear(2, 2), normed), "bf16", skip=["0"])
    assert capsys.readouterr().out.endswith(
        "Left: 0 (skipped, so still in deepseek/fp8); 2 (ParametrizedConvTranspose1d).\n"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: convert(m, "te/nvpf4"), "did you mean 'te/nvfp4'"),
        (lambda m: convert(m, "fp8"), "did you mean 'e4m3fn'"),
        (lambda m: convert(m, 8), "recipe must be"),
        (lambda m: convert(m, "bf16", skip=["lm_head"]), "names no module 'lm_head'"),
        (lambda m: convert(m, "bf16", skip="*"), "no layer to convert"),
        (lambda m: convert(m, "bf16", attention=True), "Name those that attend"),
        (lambda m: convert(m, "te/nvfp4", accumulate="h100"), "'h100,inputs=e4m3fn' would"),
        (lambda m: convert(m.to("meta"), "bf16"), "meta device"),
        (
            lambda m: convert(nn.Linear(3, 3), "bf16", quiet=True)(X),
            "rows of 16 features by weights for 3",
        ),
        (lambda m: convert(m, None, accumulate="h100"), "needs a recipe"),
        (lambda _: model_of("bf16")(X.long()), "not torch.int64"),
        (lambda _: model_of("bf16").type(torch.float32)(X), "with to"),
        (lambda _: halp.round(X[0, :16], "int8", scale=X[1, 0].abs(), axis=0), "as many axes"),
        (report, "call halp.torch.convert first"),
        (lambda _: Recipe(("bf16",) * 3), "or a pair"),
        (lambda _: Recipe(("bf16", Operand("bf16", transform=Hadamard()))), "the same transform"),
        (lambda _: Hadamard(24), "power of two"),
        (lambda _: Hadamard(4, "+x+-"), "signs must be"),
        (lambda _: Operand("e4m3fn", "delayed", "row"), "the whole tensor's"),
        (lambda _: Quantize("e4m3fn", scale="delayed", history=0), "history is 0"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(call, message):
    model = model_of(None)
    with pytest.raises(halp.InputError, match=message):
        call(model)
    assert type(model[0]) is nn.Linear
