"""PyTorch modules, trained through ONNX, against PyTorch's own training of them."""

import copy
import functools
import random
import warnings

import numpy as np
import pytest

from support.tensors import TOLERANCE, assert_close

halp = pytest.importorskip("halp")
torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

FP64 = {"solver": "sgd", "format": "fp64", "shuffle": False, "batch_size": 4, "threads": 1}
EXAMPLES = 19  # Five batches, of which the last is short. Two epochs make ten steps.


class Net(nn.Module):
    """A module from its parts and a function of itself and x."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def classes(*shape):
    return torch.randint(3, (EXAMPLES, *shape))


def tied_mlp():
    """It has a frozen and an unused parameter too, a buffer, and a detached branch."""

    def forward(m, x):
        h = functional.leaky_relu(m.First(x * m.gain), 0.1)
        h = functional.silu(m.again(functional.elu(m.hidden(h)))) * 0.3 + m.side(h).detach()
        return m.head(h.clamp(-0.9, 0.9))

    parts = {name: nn.Linear(6, 6) for name in ("hidden", "again", "side", "unused")}
    net = Net(forward, First=nn.Linear(5, 6), head=nn.Linear(6, 2), **parts)
    net.again.weight = net.hidden.weight
    net.First.bias.requires_grad_(False)
    net.register_buffer("gain", torch.rand(5))
    return net, torch.randn(EXAMPLES, 5), torch.randn(EXAMPLES, 2)


def resnet():
    def forward(m, x):
        x = functional.max_pool2d(functional.relu6(m.bn1(m.stem(x))), 3, 2, 1)
        x = functional.relu(x + m.bn3(m.point(functional.hardswish(m.bn2(m.depthwise(x))))))
        x = functional.avg_pool2d(m.group(m.down(x)), 3, 2, ceil_mode=True)
        return m.head(functional.adaptive_avg_pool2d(x, 1).flatten(1))

    net = Net(
        forward,
        stem=nn.Conv2d(2, 4, 3, padding=1, bias=False),
        bn1=nn.BatchNorm2d(4),
        depthwise=nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=False),
        bn2=nn.BatchNorm2d(4, momentum=0.3),
        point=nn.Conv2d(4, 4, 1),
        bn3=nn.BatchNorm2d(4).eval(),
        down=nn.Conv2d(4, 6, (1, 2), groups=2),
        group=nn.GroupNorm(2, 6),
        head=nn.Linear(6, 3),
    )
    return net, torch.randn(EXAMPLES, 2, 8, 10), classes()


def unet():
    """It has a class for each pixel, assigns to slices, and normalises pixels that are all zero."""

    def forward(m, x):
        low = functional.max_pool2d(m.down(x).relu(), 2)
        up = m.up(low) + functional.pixel_shuffle(low, 2)
        for options in ({}, {"mode": "bilinear"}, {"mode": "bicubic", "align_corners": True}):
            up = up + functional.interpolate(low[:, :2], scale_factor=2, **options)
        up[..., ::2] = x[..., 1::2]
        up[:, :, 0] = 0
        return m.head(torch.cat([x, functional.normalize(up.relu())], 1))

    net = Net(
        forward,
        down=nn.Conv2d(2, 8, 3, padding=1),
        up=nn.ConvTranspose2d(8, 2, (3, 4), 2, 1, output_padding=(1, 0), groups=2),
        head=nn.Conv2d(4, 3, 1),
    )
    return net, torch.randn(EXAMPLES, 2, 4, 6), classes(4, 6)


def gru():
    """Behind it is an LSTM. Its classes lie along the second axis, as PyTorch has them."""
    net = Net(
        lambda m, ids: m.head(m.lstm(m.gru(m.words(ids))[0])[0]).transpose(1, 2),
        words=nn.Embedding(7, 4, padding_idx=2),
        gru=nn.GRU(4, 3, batch_first=True, bidirectional=True),
        lstm=nn.LSTM(6, 4, batch_first=True),
        head=nn.Linear(4, 3),
    )
    return net, torch.randint(7, (EXAMPLES, 5)), classes(5)


def vit():
    def forward(m, x):
        patches = m.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([m.token.expand(x.shape[0], -1, -1), patches], 1) + m.places
        return m.head(m.norm(m.block(x))[:, 0])

    net = Net(
        forward,
        patches=nn.Conv2d(1, 8, 3, stride=3),
        token=nn.Parameter(torch.zeros(1, 1, 8)),
        places=nn.Parameter(torch.zeros(1, 5, 8)),
        block=nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True, norm_first=True),
        norm=nn.LayerNorm(8),
        head=nn.Linear(8, 3),
    )
    return net, torch.randn(EXAMPLES, 1, 6, 6), classes()


def gpt2():
    transformers = pytest.importorskip("transformers")
    sizes = {"n_layer": 2, "n_embd": 8, "n_head": 2, "vocab_size": 11, "n_positions": 8}
    off = dict.fromkeys(
        ["resid_pdrop", "embd_pdrop", "attn_pdrop", "bos_token_id", "eos_token_id"], 0
    )
    ids = torch.randint(11, (EXAMPLES, 7))
    targets = ids[:, 1:].clone()
    targets[::3, -2:] = -100
    net = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **off))
    return net, ids[:, :-1], targets


def output_of(module, x):
    output = module(x)
    return getattr(output, "logits", output)


def loss_of(module, x, y):
    output = output_of(module, x)
    if y.is_floating_point():
        return functional.mse_loss(output, y)
    return functional.cross_entropy(
        output.movedim(-1, 1) if hasattr(module, "config") else output, y
    )


def trained_by_pytorch(module, X, y, optimizer):
    module = copy.deepcopy(module)
    optimizer = optimizer(module.parameters())
    for _ in range(2):
        for x, targets in zip(X.split(4), y.split(4), strict=True):
            optimizer.zero_grad()
            loss_of(module, x, targets).backward()
            optimizer.step()
    return module


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def one_export(monkeypatch):
    """An export takes seconds, so all the runs of a test share the first."""
    convert, first = halp._training.convert, []

    def convert_once(*arguments):
        if not first:
            first.append(convert(*arguments))
        return first[0]

    monkeypatch.setattr(halp._training, "convert", convert_once)


@pytest.mark.parametrize("make", [tied_mlp, resnet, unet, gru, vit, gpt2])
def test_it_trains_as_pytorch_does(make, one_export):
    module, X, y = make()
    module.double()
    X, y = (x.double() if x.is_floating_point() else x for x in (X, y))
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    start, modes = copy.deepcopy(module.state_dict()), [m.training for m in module.modules()]
    train = functools.partial(
        halp.train, model=module, loss="mse" if y.is_floating_point() else "cross_entropy", **FP64
    )

    # One step at the rate 1 subtracts the gradient.
    run = train(dataset=(X[:4], y[:4]), n_epochs=1, alpha=1, momentum=0, reg=0)
    twin = copy.deepcopy(module)
    loss = loss_of(twin, X[:4], y[:4])
    loss.backward()
    assert run.steps["loss"].iloc[0] == pytest.approx(loss.item(), rel=TOLERANCE, abs=0)
    gradients = {
        k: torch.zeros_like(p) if p.grad is None else p.grad for k, p in twin.named_parameters()
    }
    assert_close({name: start[name] - run.state_dict()[name] for name in gradients}, gradients)

    steps = {"dataset": (X, y), "n_epochs": 2, "reg": 0.05}
    sgd = functools.partial(torch.optim.SGD, lr=0.02, momentum=0.9, weight_decay=0.05)
    expected = trained_by_pytorch(module, X, y, sgd).state_dict()
    for solver in ("sgd", "bc-sgd"):
        run = train(**steps, alpha=0.02, momentum=0.9, solver=solver)
        assert_close(run.state_dict(), expected)

    # The gradient of attention's key bias is 0, but for rounding errors of 1e-17. AdamW divides
    # those by its epsilon, which at 1e-8 would take either side 1e-11 from the exact result.
    adamw = functools.partial(torch.optim.AdamW, lr=0.002, eps=1e-6, weight_decay=0.05)
    theirs = trained_by_pytorch(module, X, y, adamw)
    run = train(**steps, alpha=0.002, optimizer="adamw", adam_epsilon=1e-6)
    assert_close(run.state_dict(), theirs.state_dict())
    twin.load_state_dict(run.state_dict())
    assert_close({"y": torch.tensor(run.predict(X[:9]))}, {"y": output_of(theirs.eval(), X[:9])})

    # In 8 bits every stored value is one of the format's, and the loss still falls.
    narrow = {"solver": "halp", "format": "e4m3", "rounding": "stoc", "check_representable": True}
    twin.load_state_dict(train(**steps, alpha=0.02, momentum=0, **narrow).state_dict())
    assert loss_of(twin, X, y) < loss_of(copy.deepcopy(module), X, y)

    assert all(torch.equal(start[key], x) for key, x in module.state_dict().items())
    assert [m.training for m in module.modules()] == modes
    assert all(p.grad is None for p in module.parameters())


def test_halp_in_8_bits_reaches_the_optimum_of_a_smooth_network():
    module = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, 3))
    X = torch.randn(200, 6)
    y = (X[:, :3] * X[:, 3:] + X[:, :3]).argmax(1)
    run = halp.train(
        model=module, dataset=(X, y), solver="halp", format="e4m3", rounding="stoc",
        center_format="fp64", reg=0.05, alpha=0.2, momentum=0, batch_size=10, n_epochs=1200,
        threads=1,
    )  # fmt: skip
    module.double().load_state_dict(run.state_dict())
    penalty = 0.05 / 2 * sum(p.square().sum() for p in module.parameters())
    (functional.cross_entropy(module(X.double()), y) + penalty).backward()
    assert torch.cat([p.grad.ravel() for p in module.parameters()]).norm() < 1e-11
    assert (module(X.double()).argmax(1) == y).double().mean() > 0.6  # It is not the trivial one.


@pytest.mark.parametrize("kind", [nn.Dropout, nn.Dropout1d])
def test_dropout_acts_in_training_alone(kind):
    """With ones in and a loss whose gradient is 1 at each output, a step counts what was kept."""
    module = Net(lambda m, x: m.drop((x.float() * m.w)[..., None])[..., 0], drop=kind(0.25))
    module.w = nn.Parameter(torch.zeros(1000))
    X = torch.ones(4, 1000, dtype=torch.uint8)
    options = {"loss": "mse", "n_epochs": 1, "alpha": 1, "momentum": 0, "reg": 0, **FP64}
    run = halp.train(model=module, dataset=(X, np.full((4, 1000), 2000.0)), **options)
    kept = run.state_dict(numpy=True)["w"] * 0.75
    np.testing.assert_allclose(kept, kept.round(), rtol=1e-12)
    assert abs(kept.sum() - 3000) < 5 * np.sqrt(4000 * 0.75 * 0.25)
    np.testing.assert_array_equal(run.predict(X[:1])[0], run.state_dict(numpy=True)["w"])


def test_masks_work_in_every_format(one_export):
    """One is minus infinity, one float64's lowest in the copy that is exported, one boolean."""

    def attend(m, ids):
        h, hidden = m.words(ids), torch.ones(6, 6).triu(1) > 0
        h = m.encoder(h, hidden, src_key_padding_mask=ids == 0)
        scores = h @ h.mT + (ids == 0).to(h.dtype)[:, None] * torch.finfo(h.dtype).min
        h = (scores.softmax(-1) @ h)[:, None]
        seen = (ids == 2)[:, None, None] & ~hidden  # Some rows have nothing to attend to.
        return functional.scaled_dot_product_attention(h, h, h, seen).mean((1, 2))

    layer = nn.TransformerEncoderLayer(4, 2, 4, 0, batch_first=True)
    module = Net(attend, words=nn.Embedding(3, 4), encoder=nn.TransformerEncoder(layer, 1))
    ids, y = classes(6), classes()
    ids[:, 0] = 1
    options = {"model": module, "n_epochs": 2, "alpha": 0.01, "momentum": 0, "threads": 1}
    expected = loss_of(module, ids, y).item()
    # Some ten roundings of 2^-24 each, or of 2^-4 that do not all have one sign.
    first = halp.train(dataset=(ids, y), **options).steps["loss"].iloc[0]
    assert first == pytest.approx(expected, rel=1e-6)
    for solver in ("lp-sgd", "halp"):
        for narrow in ({"format": "e4m3"}, {"format": "e4m3fn", "scaling": "none"}):
            run = halp.train(dataset=(ids, y), solver=solver, **narrow, **options)
            assert list(run.steps["loss"]) == pytest.approx([expected] * 2, rel=2**-3)


def test_the_default_epsilon_is_that_of_the_modules_type():
    module, X = nn.RMSNorm(3), 1e-4 * torch.randn(EXAMPLES, 3)
    run = halp.train(model=module, dataset=(X, classes()), n_epochs=1, **FP64)
    module.load_state_dict(run.state_dict())
    np.testing.assert_allclose(run.predict(X), module(X).detach(), rtol=1e-6)  # It runs in fp32.


def test_an_export_has_the_modules_zeros_and_none_of_its_paths(tmp_path):
    module = Net(lambda m, x: m.a(x), a=nn.Linear(3, 3))
    nn.init.zeros_(module.a.bias)
    halp.export_onnx(module, torch.randn(2, 3), path := tmp_path / "net.onnx")
    assert b".py" not in path.read_bytes()
    onnx = pytest.importorskip("onnx")
    saved = onnx.load(path).graph.initializer
    saved = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in saved}
    assert_close(saved, module.state_dict())


def without_gradient(m, x):
    with torch.no_grad():
        h = m.a(x)
    return m.b(h + m.a(x))


def counting(m, x):
    m.calls += 1
    return m.b(x)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, dy: -dy)


@pytest.mark.parametrize(
    ("forward", "change", "message"),
    [
        (without_gradient, lambda m: nn.init.zeros_(m.b.weight), "the gradient of a.weight is off"),
        (lambda m, x: m.b(x if x.sum() > 0 else -x), None, "branches on.*test_modules.py"),
        (lambda m, x: m.b(x * random.random()), None, "draws numbers from `random`"),
        (lambda m, x: m.n(m.b(m.n(x))), lambda m: m.add_module("n", nn.BatchNorm1d(3)), "twice"),
        (lambda m, x: m.b(Reversed.apply(m.a(x))), None, "the gradient of a.weight is off"),
        (counting, None, "calls after a step is missing"),
        (lambda m, x: m.b(x) if m.training else m.b(x).softmax(1), None, "output in evaluation"),
        (lambda m, x: m.b(x.atan().sort().values), None, r'(?s)"Atan": .* in model.*"TopK"'),
        (lambda m, x: m.b(x), lambda m: m.b.weight.register_hook(torch.neg), "hook.*b.weight"),
        (lambda m, x: m.b(x), lambda m: m.b.register_full_backward_hook(print), "hook of b"),
        (lambda m, x: m.b(x), lambda m: m.add_module("n", nn.BatchNorm1d(3, 1, None)), "momentum"),
        (lambda m, x: m.b(x), lambda m: m.requires_grad_(False), "no parameter that needs"),
        (lambda m, x: m.b(x[:, :2]), None, r"fails on a batch of X, of shape \[4, 3\]"),
    ],
)
def test_what_would_train_otherwise_is_refused(forward, change, message):
    module = Net(forward, a=nn.Linear(3, 3), b=nn.Linear(3, 3))
    module.register_buffer("calls", torch.zeros(()))
    if change:
        change(module)
    with pytest.raises(halp.InputError, match=message):
        halp.train(model=module, dataset=(torch.randn(EXAMPLES, 3), classes()), **FP64)


def exported(module, x, path, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (x,), path, verbose=False, **options)
    return path


@pytest.mark.parametrize("dynamo", [True, False])
def test_a_default_export_of_one_example_trains_at_any_batch_size(tmp_path, dynamo):
    module = Net(
        lambda m, x: m.head(m.features(x).view(x.size(0), -1)),
        features=nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh()),
        head=nn.Linear(12, 3),
    ).double()
    X, y = torch.randn(EXAMPLES, 2, 4, 4).double(), classes()
    path = exported(module, X[:1], tmp_path / "net.onnx", dynamo=dynamo)
    options = {
        "model": path,
        "dataset": (X, y),
        "n_epochs": 2,
        "alpha": 0.1,
        "momentum": 0,
        "reg": 0,
    }
    sgd = functools.partial(torch.optim.SGD, lr=0.1)
    assert_close(
        halp.train(**options, **FP64).state_dict(),
        trained_by_pytorch(module, X, y, sgd).state_dict(),
    )
    with pytest.raises(halp.InputError, match=r"layers are input, features\.0, .*head, loss"):
        halp.train(**options, **FP64, layer="body=fp16")


def test_a_detach_that_the_optimiser_removed_is_warned_of(tmp_path):
    module, X = Net(lambda m, x: m.a(x) * m.a(x).detach(), a=nn.Linear(3, 3)), torch.randn(4, 3)
    path = exported(module, X, tmp_path / "net.onnx", dynamo=True)
    with pytest.warns(UserWarning, match="removed a detach"):
        halp.train(model=path, dataset=(X, classes()[:4]), n_epochs=1, **FP64)


def test_parameters_that_start_equal_are_not_tied(tmp_path):
    module = nn.Sequential(nn.LayerNorm(3), nn.Linear(3, 3), nn.LayerNorm(3)).double()
    X, y = torch.randn(EXAMPLES, 3).double(), classes()
    options = {"dataset": (X, y), "n_epochs": 2, "alpha": 0.1, "momentum": 0, "reg": 0, **FP64}
    run = halp.train(model=exported(module, X, tmp_path / "old.onnx", dynamo=False), **options)
    sgd = functools.partial(torch.optim.SGD, lr=0.1)
    assert_close(run.state_dict(), trained_by_pytorch(module, X, y, sgd).state_dict())
    with pytest.raises(halp.InputError, match=r'"2\.weight".*optimize=False'):
        halp.train(model=exported(module, X, tmp_path / "new.onnx", dynamo=True), **options)
