"""halp reproduce, on tiny made-up data, against runs of halp train and the authors' figures."""

import csv
import itertools
import json
import re
import shlex
import shutil

import numpy as np
import pytest

from support import idx

# From the authors' notebooks: for each solver, (loss, alpha, momentum) and the same for accuracy.
PUBLISHED = {
    "mnist": {
        "halp": (("0.229914", 0.05, 0.9), ("92.677", 0.05, 0.9)),
        "svrg": (("0.229867", 0.05, 0.9), ("92.680", 0.05, 0.9)),
        "lp-svrg": (("0.242583", 0.5, 0), ("92.383", 0.05, 0.9)),
        "sgd": (("0.245791", 0.1, 0), ("92.640", 0.01, 0.9)),
        "lp-sgd": (("0.246368", 0.5, 0), ("92.490", 0.01, 0.9)),
    },
    "lenet": {
        "halp": (("0.40678", 0.005, 0.9), ("64.63", 0.001, 0.9)),
        "svrg": (("0.43473", 0.005, 0.9), ("64.49", 0.001, 0.9)),
        "lp-svrg": (("0.42460", 0.005, 0.9), ("64.15", 0.005, 0.9)),
        "sgd": (("0.44486", 0.05, 0), ("63.94", 0.0005, 0.9)),
        "lp-sgd": (("0.43399", 0.05, 0), ("63.88", 0.001, 0.9)),
    },
    "lstm": {
        "halp": (("0.014777", 0.5, 0.9), ("99.416", 0.5, 0.9)),
        "svrg": (("0.014918", 5, 0), ("99.408", 5, 0)),
        "lp-svrg": (("0.053711", 0.5, 0.9), ("97.626", 0.5, 0.9)),
        "sgd": (("0.024253", 5, 0), ("98.461", 0.5, 0.9)),
        "lp-sgd": (("0.025729", 5, 0), ("98.403", 5, 0)),
    },
    "resnet": {
        "halp": (("0.03804", 0.1, 0), ("88.64", 0.1, 0)),
        "svrg": (("0.03196", 0.01, 0.9), ("88.58", 0.1, 0)),
        "lp-svrg": (("0.24615", 0.1, 0.9), ("87.92", 1, 0)),
        "sgd": (("0.03204", 0.01, 0.9), ("88.65", 0.1, 0)),
        "lp-sgd": (("0.06733", 0.1, 0.9), ("88.32", 1, 0)),
    },
}
PROBLEMS = {
    "mnist": "--model logreg --dataset mnist -bs 100 --reg 1e-5",
    "lenet": "--model lenet --dataset cifar10 -bs 128 --reg 5e-4",
    "lstm": "--model lstm --dataset conll2000 -bs 16 -T 279",
    "resnet": "--model resnet --dataset cifar10 -bs 128 --reg 5e-4",
}
FP8 = "--format e4m3fn --gradient-format e5m2 --scaling tensor"
EIGHT_BIT = {
    "fp8-halp": f"--solver halp {FP8} --rounding stoc",
    "fp8-lp-sgd": f"--solver lp-sgd {FP8} --rounding stoc",
    "fp8-master": f"--solver lp-sgd {FP8} --master-weights",
    "default-sgd": "--solver sgd",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = idx.write(tmp_path_factory.mktemp("data"), idx.make_arrays(train=250, test=80, side=2))
    random = np.random.RandomState(2)
    (root / "cifar-10-batches-bin").mkdir()
    for name in [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]:
        records = random.randint(0, 256, (3, 3073)).astype(np.uint8)
        records[:, 0] %= 10
        (root / f"cifar-10-batches-bin/{name}.bin").write_bytes(records.tobytes())
    (root / "conll2000").mkdir()
    words = ["the DT", "cat NN", "saw VBD", "saw NN", "big JJ", "in IN"]
    for name, sentences in (("train", 40), ("test", 9)):
        text = ("\n".join(random.choice(words, random.randint(2, 6))) for _ in range(sentences))
        (root / f"conll2000/{name}.txt").write_text("\n\n".join(text) + "\n")
    return root


def table(text, title):
    """The rows under the title, as lists of words, without the headings."""
    (part,) = [part for part in text.split("\n\n") if part.startswith(title)]
    return [line.split() for line in part.splitlines()[2:]]


def differences(text):
    return dict(line[2:].split(": ", 1) for line in text.splitlines() if line.startswith("- "))


def listed(text):
    """The status and the flags of each run of a dry run."""
    return [(m[1], shlex.split(m[2])) for m in re.finditer(r"(\w+) +halp train (.*)", text)]


def best(seeds, key, decimals):
    """The cells of the best point of the mean curve: its value, any deviation, and its epoch."""
    curves = np.array([[row[key] for row in rows] for rows in seeds])
    curves = curves if key == "train_loss" else 100 * curves
    mean = curves.sum(axis=0) / len(seeds)
    # Means that are equal as fractions may differ in their last bits.
    at = mean.argmin() if key == "train_loss" else (mean > mean.max() - 1e-9).argmax()
    spread = [curves[:, at].std(ddof=1)] if len(seeds) > 1 else []
    return [*(f"{x:.{decimals}f}" for x in (mean[at], *spread)), str(at + 1)]


def check_tables(text, name, train, methods=None):
    """`train` gives the rows of each seed for the flags of a solver."""
    accuracy = "train_accuracy" if name == "lstm" else "test_accuracy"
    titles = (
        "Lowest training loss",
        f"Highest {'training' if name == 'lstm' else 'test'} accuracy",
    )
    for which, (title, key) in enumerate(zip(titles, ("train_loss", accuracy), strict=True)):
        rows = table(text, title)
        assert [row[0] for row in rows] == (methods or [*PUBLISHED[name], "default-halp"])
        for method, alpha, momentum, *cells in rows:
            solver = method.removeprefix("default-")
            figure, *setting = PUBLISHED[name][solver][which]
            assert [float(alpha), float(momentum)] == setting
            paper = " --paper" if method == solver else ""
            seeds = train(f"--solver {solver} -a {alpha} -m {momentum}{paper}")
            decimals = len(figure.split(".")[1])
            expected = best(seeds, key, decimals)
            assert cells[: len(expected)] == expected
            published, _, difference, *rest = cells[len(expected) :]
            if paper:
                assert published == figure
                assert float(difference) == round(float(expected[0]) - float(figure), decimals)
            else:
                assert published == difference == "-"
            beside = best(seeds, "test_accuracy", decimals)[:1] if key == "train_accuracy" else []
            assert rest == beside


def trainer(halp, data, problem, seeds):
    known = {}

    def train(flags):
        if flags not in known:
            known[flags] = [halp.train(problem, flags, f"-s {s} --data-dir", data) for s in seeds]
        return known[flags]

    return train


@pytest.mark.parametrize(("name", "seeds"), [("mnist", 2), ("lenet", 1), ("lstm", 1)])
def test_tables_are_those_of_separate_runs(halp, data, tmp_path, name, seeds):
    text = halp.ok(f"reproduce {name} -e 3 --seeds {seeds} --data-dir", data, cwd=tmp_path).stdout
    problem = PROBLEMS[name] + " -e 3" + (" --train-accuracy" if name == "lstm" else "")
    check_tables(text, name, trainer(halp, data, problem, range(1, seeds + 1)))
    assert "REDUCED: 3 epochs" in text.splitlines()[0]
    assert "from the authors' notebooks, not the printed paper" in text
    said = differences(text)
    assert (said["Epochs"], said["Seeds"]) == ("3, not 100", f"{seeds}, not 3")
    assert "not the official" in said["Data"]
    assert "CPU" in said["Arithmetic"]
    assert ("Words" in said) == (name == "lstm")
    with (tmp_path / f"reproduce-{name}/summary.csv").open() as file:
        assert {row["method"] for row in csv.DictReader(file)} == {*PUBLISHED[name], "default-halp"}


def test_resnet_starts_from_its_warm_start(halp, data, tmp_path):
    size = ("--train-limit 2 --test-limit 2 --data-dir", data)
    command = ("reproduce resnet --only halp --warm-epochs 2 -e 1 --seeds 1", *size)
    text = halp.ok(*command, cwd=tmp_path).stdout
    warm = halp.train(
        PROBLEMS["resnet"],
        "--solver lp-sgd --paper -a 0.1 -m 0.9 -s 1 -e 2 --lr-milestones 1",
        "--resnet-save-ckpt --resnet-save-ckpt-epochs 2",
        *size,
        cwd=tmp_path,
    )
    assert f"ends at a loss of {warm[-1]['train_loss']:.5f} " in text
    load = f"--resnet-load-ckpt --resnet-load-ckpt-epoch-id 2 --resnet-save-ckpt-path {tmp_path}"
    train = trainer(halp, data, f"{PROBLEMS['resnet']} {size[0][:-11]} -e 1 {load}", [1])
    check_tables(text, "resnet", train, ["halp"])
    assert differences(text)["Epochs of the warm start"].endswith("300 with milestones 150,250")


def test_eight_bits_rank_each_method_at_its_best(halp, data, tmp_path):
    command = "reproduce lstm --eight-bit --only default-halp -e 2 --seeds 1 --data-dir"
    text = halp.ok(command, data, cwd=tmp_path).stdout
    train = trainer(halp, data, PROBLEMS["lstm"] + " -e 2", [1])
    *rows, by_loss, by_accuracy = table(text, "In 8 bits")
    grids = {method: [row[1:3] for row in rows if row[0] == method] for method in EIGHT_BIT}
    assert all(grid == grids["fp8-halp"] and len(grid) > 1 for grid in grids.values())
    for method, alpha, momentum, *cells in rows:
        seeds = train(f"{EIGHT_BIT[method]} -a {alpha} -m {momentum}")
        assert cells == best(seeds, "train_loss", 6) + best(seeds, "test_accuracy", 3)
    for words, column, sign in ((by_loss, 3, 1), (by_accuracy, 5, -1)):
        ranked = [
            (m, sign * float(x.rstrip(","))) for m, x in zip(words[3::2], words[4::2], strict=True)
        ]
        assert dict(ranked) == {
            method: min(sign * float(row[column]) for row in rows if row[0] == method)
            for method in list(EIGHT_BIT)[:3]
        }
        assert ranked == sorted(ranked, key=lambda pair: pair[1])


@pytest.mark.parametrize("name", ["mnist", "lstm"])
def test_accuracies_that_are_equal_as_fractions_tie(halp, data, tmp_path, name):
    methods = "halp,fp8-halp,fp8-master"
    command = (f"reproduce {name} --only {methods} -e 3 --seeds 2 --out . --data-dir", data)
    halp.ok(*command, cwd=tmp_path)
    lower, higher = (0.57, 0.57), (0.56, 0.58)
    assert sum(100 * x for x in lower) < sum(100 * x for x in higher)
    with (tmp_path / "summary.csv").open() as file:
        runs = list(csv.DictReader(file))
    for run in runs:
        path = tmp_path / "runs" / run["id"] / "result.json"
        result = json.loads(path.read_text())
        curve = [(0.5, 0.5), higher if run["method"] == "fp8-master" else lower, higher]
        for epoch, seeds in zip(result["epochs"], curve, strict=True):
            epoch["test_accuracy"] = epoch["train_accuracy"] = seeds[int(run["seed"]) - 1]
        path.write_text(json.dumps(result))

    text = halp.ok(*command, cwd=tmp_path).stdout
    assert table(text, "Highest")[0][3:6] == ["57.000", "0.000", "2"]
    assert {row[-1] for row in table(text, "In 8 bits")[:-2]} == {"2"}
    assert "Best accuracy first: fp8-halp 57.000, fp8-master 57.000" in text


def test_more_epochs_and_seeds_extend_what_is_there(halp, data, tmp_path):
    def reproduce(flags):
        return halp.ok("reproduce mnist --only halp", flags, "--data-dir", data, cwd=tmp_path)

    short = reproduce("-e 2 --seeds 1")
    assert [s for s, _ in listed(reproduce("-e 2 --seeds 2 --dry-run").stdout)] == [
        "finished",
        "missing",
    ]
    assert reproduce("-e 4 --seeds 2").stdout == reproduce("-e 4 --seeds 2 --out new").stdout
    logs = [path.read_text() for path in tmp_path.glob("reproduce-mnist/runs/*/log.txt")]
    assert sorted("after epoch 2" in log for log in logs) == [False, True]
    again = reproduce("-e 2 --seeds 1")
    assert again.stdout == short.stdout
    assert "1 done already" in again.stderr


def value(flags, *names):
    """A flag's value, however the two are joined."""
    words = [part for flag in flags for part in flag.split("=", 1)]
    return next((after for word, after in itertools.pairwise(words) if word in names), None)


def test_the_full_resnet_has_the_published_settings(halp, data, tmp_path):
    text = halp.ok("reproduce resnet --cuda --dry-run --data-dir", data, cwd=tmp_path).stdout
    assert not list(tmp_path.iterdir())
    runs = [flags for _, flags in listed(text)]
    assert all("--cuda" in flags for flags in runs)
    assert [value(flags, "--lr-milestones") for flags in runs[:4]] == ["150,250"] * 3 + [None]
    assert {value(flags, "--n-epochs") for flags in runs[:3]} == {"300"}
    assert {value(flags, "--resnet-load-ckpt-epoch-id") for flags in runs[3:]} == {"300"}
    assert {
        (
            value(flags, "--solver"),
            *(float(value(flags, name)) for name in ("--alpha", "--momentum", "--seed")),
        )
        for flags in runs[3:]
    } == {
        (solver, alpha, momentum, seed)
        for solver, figures in PUBLISHED["resnet"].items()
        for _, alpha, momentum in figures
        for seed in (1, 2, 3)
    }
    starts = {
        (value(flags, "--seed"), value(flags, "--resnet-save-ckpt-path")) for flags in runs[3:]
    }
    assert len(starts) == len({path for _, path in starts}) == 3
    assert differences(text).keys() == {"Data", "Start", "Arithmetic", "Tuning"}


def test_quick_states_its_subset_and_yields_to_flags(halp, data):
    text = halp.ok("reproduce lstm --quick -e 7 --train-limit 33 --dry-run --data-dir", data).stdout
    assert "first 33 of 8928 training" in text
    assert "first 400 of 2012 test" in text
    said = differences(text)
    assert (said["Epochs"], said["Steps between full gradients"]) == ("7, not 100", "2, not 279")
    assert {value(flags, "-T") for _, flags in listed(text)} == {"2"}


def test_only_altered_data_is_called_so(halp, data_dir, tmp_path):
    command = "reproduce mnist --only sgd --train-limit 1 --test-limit 1 --dry-run --data-dir"
    assert "Data" not in differences(halp.ok(command, data_dir).stdout)
    shutil.copytree(data_dir / "mnist", tmp_path / "mnist", copy_function=shutil.copyfile)
    (tmp_path / "mnist").chmod(0o755)
    (tmp_path / "mnist" / idx.TEST_LABELS).write_bytes(idx.encode(np.zeros(10000)))
    said = differences(halp.ok(command, tmp_path).stdout)
    assert said["Data"].endswith(f"differs for {idx.TEST_LABELS}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name the experiment: mnist, lenet, lstm or resnet"),
        ("lsmt", "lstm"),
        ("mnist lenet", "unexpected argument 'lenet'"),
        ("mnist --only sgd,hlap", "halp"),
        ("mnist --warm-epochs 3", "--warm-epochs is for resnet"),
        ("mnist --seeds 0", "--seeds"),
        ("mnist --seeds 4000000000", "the limit is"),
        ("lenet", "halp data fetch cifar10"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(halp, tmp_path, flags, message):
    result = halp("reproduce", flags, cwd=tmp_path)
    assert result.status == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
