"""Each model in fp64 against PyTorch, from the same weights and on the same batches."""

import io
import math
import subprocess
from collections import defaultdict

import numpy as np
import pytest

from support.program import HANG_SECONDS
from support.tensors import TOLERANCE, assert_close

torch = pytest.importorskip("torch")

import torch_models  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.nn.utils import rnn  # noqa: E402

# As in ten_steps() of workload.cpp.
STEPS, PERIOD, RATE, MOMENTUM, DECAY = 10, 5, 0.002, 0.9, 0.05

MODELS = {
    "logreg": lambda: torch_models.linear(50, 10),
    "linreg": lambda: torch_models.linear(50, 10),
    "mlp": lambda: torch_models.mlp(50, [256, 128], 10),
    "lenet": lambda: torch_models.lenet(3, 32, 10),
    "lenet_mnist": lambda: torch_models.lenet(1, 28, 10),
    "lstm": lambda: torch_models.Tagger(9, 10),
    "resnet": lambda: torch_models.resnet(3, 10),
    "resnet_tuned": lambda: torch_models.resnet(1, 10),
}


def dump(halp, workload, what):
    """The tensors that nn_dump writes, by group and name, with PyTorch's names and layouts."""
    command = [halp.path.with_name("nn_dump"), workload, what]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=HANG_SECONDS)
    stream = io.BytesIO(done.stdout)
    groups = defaultdict(dict)
    while line := stream.readline():
        group, name, *dimensions = line.decode().split()
        shape = [int(d) for d in dimensions]
        values = np.frombuffer(stream.read(8 * math.prod(shape))).reshape(shape)
        if values.ndim == 4 and group == "inputs":
            groups[group][name] = torch.from_numpy(values.transpose(0, 3, 1, 2).copy())
        else:
            groups[group] |= torch_models.from_halp(workload, {name: values})
    return groups


class Peer:
    """A workload in PyTorch."""

    def __init__(self, halp, name):
        torch.set_num_threads(1)
        self.name = name
        self.start = dump(halp, name, "start")
        self.model = MODELS[name]().double()
        if name == "resnet_tuned":
            self.model.requires_grad_(False).linear.requires_grad_(True)
        self.trained = {k: p for k, p in self.model.named_parameters() if p.requires_grad}

    def state(self):
        return {k: v for k, v in self.model.state_dict().items() if "num_batches" not in k}

    def restart(self):
        assert self.state().keys() == self.start["state"].keys()
        self.model.load_state_dict(self.start["state"], strict=False)

    def loss(self, batch, training=True):
        """A batch's mean loss, and the number of its targets."""
        self.model.train(training and self.name != "resnet_tuned")
        x, y = self.start["inputs"][str(batch)], self.start["targets"][str(batch)]
        if self.name == "linreg":
            return (self.model(x) - y).square().sum() / (2 * len(y)), len(y)
        y = y.long().flatten()
        if self.name != "lstm":
            return functional.cross_entropy(self.model(x), y), len(y)
        # Packed sequences hold no padding at all.
        tags = y.reshape(x.shape)
        lengths = (tags >= 0).sum(dim=0)
        assert lengths.min() < lengths.max()
        words = self.model.embedding(x.long())
        states, _ = self.model.lstm(rnn.pack_padded_sequence(words, lengths, enforce_sorted=False))
        y = rnn.pack_padded_sequence(tags, lengths, enforce_sorted=False).data
        return functional.cross_entropy(self.model.linear(states.data), y), len(y)

    def gradients(self, batch):
        loss, count = self.loss(batch)
        return loss.item(), torch.autograd.grad(loss, list(self.trained.values())), count

    def regularizer(self):
        return DECAY / 2 * sum(p.detach().square().sum().item() for p in self.trained.values())

    def corrections(self):
        """SVRG's full gradient minus each batch's own. The running statistics stay as they are."""
        statistics = [b.clone() for b in self.model.buffers()]
        (_, first, m), (_, second, n) = self.gradients(0), self.gradients(1)
        for buffer, saved in zip(self.model.buffers(), statistics, strict=True):
            buffer.copy_(saved)
        full = [(m * a + n * b) / (m + n) for a, b in zip(first, second, strict=True)]
        return [[f - g for f, g in zip(full, own, strict=True)] for own in (first, second)]

    def train(self, method):
        """The losses of ten steps of sgd or svrg, and those of the test batch after each epoch."""
        self.restart()
        parameters = list(self.trained.values())
        optimizer = torch.optim.SGD(parameters, RATE, momentum=MOMENTUM, weight_decay=DECAY)
        losses = {"steps": [], "tests": []}
        for step in range(STEPS):
            if method == "svrg" and step % PERIOD == 0:
                corrections = self.corrections()
            loss, gradients, _ = self.gradients(step % 2)
            for i, (parameter, gradient) in enumerate(zip(parameters, gradients, strict=True)):
                parameter.grad = (
                    gradient + corrections[step % 2][i] if method == "svrg" else gradient
                )
            optimizer.step()
            regularizer = self.regularizer()
            losses["steps"].append(loss + regularizer)
            if step % 2 == 1:
                with torch.no_grad():
                    losses["tests"].append(self.loss(2, training=False)[0].item() + regularizer)
        return {k: torch.tensor(v, dtype=torch.float64) for k, v in losses.items()}


@pytest.fixture(scope="module", params=MODELS)
def peer(request, halp):
    return Peer(halp, request.param)


def test_loss_and_gradients(peer):
    peer.restart()
    loss, gradients, _ = peer.gradients(0)
    assert peer.start["losses"]["first"].item() == pytest.approx(loss, rel=TOLERANCE, abs=0)
    expected = dict(zip(peer.trained, gradients, strict=True))
    assert_close(peer.start["gradients"], expected)


@pytest.mark.parametrize("method", ["sgd", "svrg"])
def test_ten_steps(halp, peer, method):
    losses = peer.train(method)
    solvers = [method, f"bc-{method}"]
    if peer.name.startswith("resnet"):
        # One form of each, for speed. model_test.cpp holds the two forms to each other.
        solvers = ["sgd"] if method == "sgd" else ["bc-svrg"]
    for solver in solvers:
        ours = dump(halp, peer.name, solver)
        assert_close(ours["losses"] | ours["state"], losses | peer.state())
