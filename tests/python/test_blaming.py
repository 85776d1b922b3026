"""Run.blame and Trace.blame, and a handful of the faults that the generator plants."""

import json
import math
import pickle

import numpy as np
import planted_faults
import pytest

import halp

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(256, 8))
Y = np.argmax(X @ RANDOM.normal(size=(8, 3)), axis=1)
STUCK = {"solver": "lp-sgd", "weight_format": "e5m2", "alpha": 0.03, "batch_size": 16}


# Each fault, and each kind of model. The last one's stretch ends just where a recentering is due.
@pytest.mark.parametrize("seed", [1, 5, 7, 18, 20, 44, 1060])
def test_a_planted_fault_is_named_and_the_advice_helps(seed, tmp_path):
    case = planted_faults.faulty_case(seed, tmp_path)
    assert (case.right, case.helps) == (True, True), case.blame
    assert case.blame.cost <= 5


@pytest.mark.parametrize("seed", [1, 2])
def test_a_healthy_run_is_not_blamed(seed, tmp_path):
    assert planted_faults.healthy_case(seed, tmp_path).blame.findings == ()


def test_a_run_its_file_and_the_program_agree(program, tmp_path):
    path, lines = tmp_path / "run.h5", []
    found = halp.train(dataset=(X, Y), **STUCK).blame(on_trial=lines.append)
    assert found.findings[0].options == {"weight_rounding": "stoc"}
    assert len(lines) == len(found.trials)
    assert halp.train(dataset=(X, Y), **STUCK, trace=path, trace_snapshots=True).blame() == found
    assert halp.load_trace(path).blame() == found
    assert program.ok("blame", path).stdout == str(found)
    assert json.loads(program.ok("blame --json", path).stdout)["trials"] == list(found.trials)


def test_a_layer_of_a_module_is_named(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential()
    for name, layer in ("a", torch.nn.Linear(8, 16)), ("b", torch.nn.Linear(16, 3)):
        module.add_module(name, layer)
    options = {"solver": "lp-sgd", "alpha": 0.1, "layer": "a:activation=fp16:bias=35:sat"}
    run = halp.train(
        model=module, dataset=(X, Y), trace=tmp_path / "t.h5", trace_snapshots=True, **options
    )
    found = run.blame()
    first = found.findings[0]
    assert (first.cause, first.layers, first.roles) == ("saturation", ("a",), ("activation",))
    assert halp.load_trace(tmp_path / "t.h5").blame() == found


@pytest.mark.filterwarnings("ignore:the run diverged")
def test_on_a_raw_table_the_format_and_the_scale_are_told_from_the_step():
    data = pytest.importorskip("sklearn.datasets").load_diabetes(return_X_y=True, scaled=False)
    options = {"dataset": data, "model": "linreg", "solver": "lp-sgd", "alpha": 1e-5}
    (finding,) = halp.train(**options, format="e4m3").blame().findings
    assert (finding.options, finding.effect) == ({"scaling": "tensor"}, math.inf)
    assert [x.cause for x in halp.train(**options, format="fp16").blame().findings] == [
        "conditioning"
    ]


def test_a_run_that_cannot_be_repeated_says_why(tmp_path):
    x, path = X.copy(), tmp_path / "run.h5"
    run = halp.train(dataset=(x, Y), **STUCK)
    with pytest.raises(halp.InputError, match="pickled"):
        pickle.loads(pickle.dumps(run)).blame()
    traced = halp.train(dataset=(x, Y), **STUCK, trace=path)
    with pytest.raises(halp.InputError, match="trace_snapshots"):
        halp.load_trace(path).blame()
    halp.train(dataset=(x, Y), trace=path, force=True)
    with pytest.raises(halp.InputError, match="replaced"):
        traced.blame()
    x[0, 0] += 1
    with pytest.raises(halp.InputError, match="arrays have changed"):
        run.blame()


@pytest.mark.parametrize(
    "bad",
    [{"budget": x} for x in (0, -1, math.inf, math.nan, "5", True)]
    + [{"on_trial": 1}, {"device": "tpu"}, {"threads": 0}, {"data_dir": "\0"}],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(halp.InputError, match=next(iter(bad))):
        halp.train(dataset=(X, Y), n_epochs=1).blame(**bad)


def test_an_exception_from_the_callback_ends_the_search():
    with pytest.raises(ZeroDivisionError):
        halp.train(dataset=(X, Y), **STUCK).blame(on_trial=lambda _: 1 / 0)
