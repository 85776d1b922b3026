"""What a sweep file stands for, and what is refused. Nothing is trained here."""

import itertools
import random
import re
import resource
import subprocess
from pathlib import Path

import pytest

from support import idx
from support.sweeps import TINY, listed_runs, read_summary, write_sweep

ROOT = Path(__file__).resolve().parents[2]
TINY_FLAGS = {"--dataset=synthetic", "--samples=40", "--features=4", "--batch-size=10"}


@pytest.fixture
def dry_run(halp, tmp_path):
    return lambda text: listed_runs(halp.ok("sweep --dry-run", write_sweep(tmp_path, text)).stdout)


@pytest.fixture
def own_flags(dry_run):
    """Each run's flags, without those of TINY."""
    return lambda text: [
        " ".join(flag for flag in flags if flag not in TINY_FLAGS)
        for _, _, flags in dry_run(TINY + text)
    ]


def test_any_kind_of_option_can_be_an_axis(own_flags):
    assert own_flags("[grid]\nshuffle = [false, true]\nloss-scale = [false, 8, 'dynamic']") == [
        f"{shuffle} {scale}".strip()
        for shuffle in ["--no-shuffle", "--shuffle"]
        for scale in ["", "--loss-scale=8", "--loss-scale=dynamic"]
    ]
    assert own_flags("model = 'mlp'\n[grid]\nhidden = [3, [4, 2], '5,6']") == [
        f"--model=mlp --hidden={widths}" for widths in ["3", "4,2", "5,6"]
    ]
    assert own_flags("[grid]\nlayer = [[], 'first=fp16', ['first=bf16', 'last=e5m2..3']]") == [
        "",
        "--layer=first=fp16",
        "--layer=first=bf16 --layer=last=e5m2",
        "--layer=first=bf16 --layer=last=e5m3",
    ]


def test_outside_the_grid_a_list_is_an_axis_unless_the_option_takes_one(own_flags):
    assert own_flags("lr-milestones = [2, 4]\nT = [1, 2]") == [
        "--lr-milestones=2,4 -T=1",
        "--lr-milestones=2,4 -T=2",
    ]
    assert own_flags("lr_milestones = [[2], [4]]") == ["--lr-milestones=2", "--lr-milestones=4"]


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("format = 'e4..5m1..2'", ["e4m1", "e4m2", "e5m1", "e5m2"]),
        ("format = ['int7..8', 'bf16']", ["int7", "int8", "bf16"]),
        ("format = 'e4m3:bias=-1..1'", ["e4m3:bias=-1", "e4m3:bias=0", "e4m3:bias=1"]),
        ("bias = '-2..-1'", ["-2", "-1"]),
        ("alpha = '1e-1..2'", ["1e-1", "1e-2"]),
        ("seed = '9..10'", ["9", "10"]),
        ("a = [0.30000000000000004, 1e-300]", ["0.30000000000000004", "1e-300"]),
    ],
)
def test_ranges_and_numbers(own_flags, line, values):
    runs = own_flags("solver = 'lp-sgd'\n[grid]\n" + line)
    assert [run.split()[1].split("=", 1)[1] for run in runs] == values


def test_a_solver_replaces_the_grids_settings_and_a_variant_replaces_both(own_flags):
    text = """
        [grid]
        solver = ["sgd", "bc-svrg"]
        exponent-bits = 4
        mantissa-bits = "2..3"
        alpha = 1
        [solver.sgd]
        format = "fp32"
        [solver.halp]
        alpha = 2
        [[variant]]
        name = "plain"
        [[variant]]
        name = "other"
        solver = "halp"
        mantissa-bits = 5
        alpha = 3
    """
    assert own_flags(text) == [
        "--solver=sgd --alpha=1 --format=fp32",
        "--solver=bc-svrg --alpha=2 --format=e4m2",
        "--solver=bc-svrg --alpha=2 --format=e4m3",
        "--solver=halp --alpha=3 --format=e4m5",
    ]


def test_solver_tables_alone_list_the_solvers_and_an_idle_one_is_noted(halp, own_flags, tmp_path):
    tables = "[solver.svrg]\n[solver.halp]\nalpha = 2"
    assert own_flags(tables) == ["--solver=svrg", "--solver=halp --alpha=2"]
    result = halp.ok("sweep --dry-run", write_sweep(tmp_path, f"{TINY}solver = 'svrg'\n{tables}"))
    assert "sweep.toml:9: no run uses the solver halp" in result.stderr


AXES = {
    "alpha": [0.5, 0.25, 0.125],
    "reg": [0, 0.5],
    "T": range(1, 5),
    "seed": range(8, 12),
    "rounding": ["near", "stoc", "odd"],
    "saturate": [False, True],
}


def random_table(rng):
    """Some axes with their values, and the same as TOML."""
    table, text = {}, ""
    for key in rng.sample(list(AXES), rng.randint(0, 3)):
        first = rng.randrange(len(AXES[key]))
        values = table[key] = AXES[key][first : first + rng.randint(1, 3)]
        if isinstance(values, range) and rng.random() < 0.7:
            text += f'{key} = "{values[0]}..{values[-1]}"\n'
        else:
            text += f"{key} = {str(list(values)).lower()}\n"
    return table, text


def as_flag(key, value):
    if isinstance(value, bool):
        return [f"--{key}"] * value
    return [f"-T={value}" if key == "T" else f"--{key}={value}"]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_file_stands_for_the_products_of_its_tables(dry_run, seed):
    rng = random.Random(seed)
    grid, text = random_table(rng)
    text = f"{TINY}[grid]\nsolver = ['lp-svrg', 'halp']\n{text}"
    solvers, variants = {}, []
    for solver in ["lp-svrg", "halp"]:
        solvers[solver], lines = random_table(rng)
        text += f"[solver.{solver}]\n{lines}"
    for name in range(rng.randint(0, 2)):
        variant, lines = random_table(rng)
        variants.append(variant)
        text += f"[[variant]]\nname = 'v{name}'\n{lines}"

    expected = []
    for variant, solver in itertools.product(variants or [{}], solvers):
        table = {"solver": [solver]} | grid | solvers[solver] | variant
        for values in itertools.product(*table.values()):
            expected.append(sorted([*TINY_FLAGS, *itertools.chain(*map(as_flag, table, values))]))
    assert sorted(sorted(flags) for _, _, flags in dry_run(text)) == sorted(expected)


def test_the_id_follows_what_bears_on_the_results_and_nothing_else(dry_run):
    def ids(*changes):
        variants = (f"[[variant]]\nname = 'v{i}'\n{line}\n" for i, line in enumerate(changes))
        return [run[0] for run in dry_run(TINY + "solver = 'halp'\n" + "".join(variants))]

    same = ["", "alpha = 0.01", "a = '1e-2'", "format = 'E5M10'", "solver = 'bc-svrg'", "T = 4"]
    same += ["seed = 42", "n-epochs = 3", "data-dir = 'elsewhere'", "rounding = 'near'"]
    assert len(set(ids(*same))) == 1
    other = """alpha = 0.010000000000000002; momentum = 0.5; reg = 1e-9; T = 3; seed = 43
        shuffle = true; batch-size = 11; samples = 41; data-seed = 1; noise = 0.2; test-limit = 2
        train-limit = 20; model = 'mlp'; n-classes = 3; lr-milestones = 2; solver = 'bc-sgd'
        format = 'e5m9'; gradient-format = 'e5m2'; layer = 'first=bf16'; bias = 14; saturate = true
        flush-to-zero = true; scaling = 'none'; rounding = 'stoc'; weight-rounding = 'odd'
        accumulate = 'fp16'; accumulate-chunk = 2; center-format = 'fp64'; delta-rule = 'subtract'
        paper = true; full-grad-norm = true; trace-snapshots = true; error-budget = true
        check-representable = true; cuda = true; threads = 2; on-site-compute = true"""
    changes = ["", *other.replace("\n", ";").split(";")]
    assert len(set(ids(*changes))) == len(changes)


def test_paths_are_relative_to_the_file_and_a_dry_run_writes_nothing(halp, tmp_path):
    idx.write(tmp_path / "data")
    (tmp_path / "sweeps").mkdir()
    file = write_sweep(tmp_path / "sweeps", "[train]\ndata-dir = '../data'")
    result = halp.ok("sweep --dry-run --out out", file.relative_to(tmp_path), cwd=tmp_path)
    assert Path(result.stdout.split("--data-dir=")[1].strip()).resolve() == tmp_path / "data"
    assert not (tmp_path / "out").exists()


TABLE = "x,Price..USD.,X1..2\n" + "".join(f"{i * 7 % 11},{i % 2},{i % 3}\n" for i in range(20))


def test_a_data_file_with_a_bare_name_is_relative_to_the_file_too(halp, tmp_path):
    (folder := tmp_path / "sweeps").mkdir()
    file = write_sweep(folder, "[train]\ndataset = 'a9a'")
    (tmp_path / "a9a").write_text(TABLE)
    result = halp("sweep --dry-run", file, cwd=tmp_path)
    assert result.status == 2
    assert str(folder / "a9a") in result.stderr
    (tmp_path / "a9a").rename(folder / "a9a")
    for cwd in (tmp_path, folder):
        listed = halp.ok("sweep --dry-run", file.relative_to(cwd), cwd=cwd).stdout
        assert listed_runs(listed)[0][2] == [f"--dataset={folder / 'a9a'}"]


@pytest.mark.parametrize("name", ["synthetic", "mnist", "fashion-mnist"])
def test_a_file_does_not_hide_a_data_set_of_its_name(halp, tmp_path, name):
    env = {"HALP_DATA_DIR": idx.write(tmp_path / "data", name=name)}
    command = ("sweep --dry-run", write_sweep(tmp_path, f"[train]\ndataset = '{name}'"))
    alone = halp.ok(*command, env=env, cwd=tmp_path).stdout
    assert listed_runs(alone)[0][2] == [f"--dataset={name}"]
    (tmp_path / name).write_text(TABLE)
    assert halp.ok(*command, env=env, cwd=tmp_path).stdout == alone


@pytest.mark.parametrize(("name", "model"), [("cifar10", "logreg"), ("conll2000", "lstm")])
def test_a_file_does_not_stand_in_for_a_missing_data_set(halp, tmp_path, name, model):
    (tmp_path / name).write_text(TABLE)
    file = write_sweep(tmp_path, f"[train]\ndataset = '{name}'\nmodel = '{model}'")
    result = halp("sweep --dry-run", file, cwd=tmp_path)
    assert result.status == 2
    assert f"halp data fetch {name}" in result.stderr


def test_shuffle_false_keeps_the_order_of_a_file_which_is_shuffled_by_default(dry_run, tmp_path):
    (tmp_path / "a.csv").write_text(TABLE)

    def run_id(lines):
        return dry_run(f"[train]\ndataset = 'a.csv'\nignore-columns = 'x'\n{lines}")[0][0]

    variant = "\n[[variant]]\nname = 'a'\n"
    assert run_id("shuffle = true") == run_id("") != run_id("shuffle = false")
    assert run_id("no-shuffle = true") == run_id("shuffle = false")
    assert run_id(f"shuffle = true{variant}no-shuffle = true") == run_id("shuffle = false")
    assert run_id(
        f"shuffle = true\n[solver.sgd]\nno-shuffle = true{variant}shuffle = true"
    ) == run_id("")


def test_the_options_that_say_how_to_read_a_file_are_keys(dry_run, tmp_path):
    (tmp_path / "a.csv").write_text(TABLE)
    text = "[train]\ndataset = 'a.csv'\nkeep-columns = ['x', 'Price..USD.']\nedition = '1..2'"
    old, new = dry_run(text)
    assert old[2][1:] == ["--keep-columns=x,Price..USD.", "--edition=1"]
    assert old[0] != new[0]
    (tmp_path / "a.svm").write_text("".join(f"{i % 2} 1:{i % 3} 2:{i % 5}\n" for i in range(20)))
    runs = dry_run("[train]\ndataset = 'a.svm'\nindex-base = [0, 1]")
    assert [flags[1:] for _, _, flags in runs] == [["--index-base=0"], ["--index-base=1"]]


def test_dots_in_a_columns_name_are_no_range(dry_run, tmp_path):
    (tmp_path / "a.csv").write_text(TABLE)
    text = "[train]\ndataset = 'a.csv'\n"
    ((_, _, flags),) = dry_run(text + "label-column = 'Price..USD.'\nignore-columns = ['X1..2']")
    assert flags[1:] == ["--label-column=Price..USD.", "--ignore-columns=X1..2"]
    assert len(dry_run(text + "label-column = '2..3'")) == 2


def test_false_means_no_to_an_option_that_takes_yes_or_no(dry_run, tmp_path):
    (tmp_path / "a.csv").write_text(TABLE.split("\n", 1)[1])
    runs = dry_run("[train]\ndataset = 'a.csv'\nheader = [false, true]")
    assert [flags[1:] for _, _, flags in runs] == [["--header=no"], ["--header=yes"]]


def test_false_leaves_the_bits_out(own_flags):
    text = "exponent-bits = 4\nmantissa-bits = 3\n[[variant]]\nname = 'a'\n"
    assert own_flags(text + "exponent-bits = false\nmantissa-bits = false") == [""]


def test_the_standard_columns_hold_what_is_used(halp, tmp_path):
    text = TINY + "solver = [false]\ne = [false]\nseed = [false, '07']"
    halp("sweep --gather --out", tmp_path / "out", write_sweep(tmp_path, text))
    rows = read_summary(tmp_path / "out")
    assert [(row["solver"], row["n_epochs"], row["seed"]) for row in rows] == [
        ("sgd", "10", seed) for seed in ["42", "7"]
    ]


def test_no_option_takes_the_column_of_a_result(halp, tmp_path):
    def header(lines):
        halp("sweep --gather --out", tmp_path / "out", write_sweep(tmp_path, TINY + lines))
        return (tmp_path / "out/summary.csv").read_text().splitlines()[0].split(",")

    plain = header("")
    results = {name.replace("_", "-") for name in plain[plain.index("status") :]} - {"trace"}
    clashes = results & set(re.findall(r"--([a-z-]+)", halp.ok("train --help").stdout))
    assert clashes == {"full-grad-norm", "train-accuracy"}
    names = header("[grid]\nfull-grad-norm = true\ntrain-accuracy = [false, true]")
    assert sorted(names) == sorted([*plain, "with_full_grad_norm", "with_train_accuracy"])


@pytest.mark.parametrize(
    ("widths", "other"),
    [("format", "center"), ("format", "gradient"), ("weight-format", "gradient")],
)
def test_there_is_a_map_for_each_value_of_another_format(halp, tmp_path, widths, other):
    names = ["fp32", "fp64"] if other == "center" else ["bf16", "e5m2"]
    axes = f"solver = 'halp'\n{widths} = 'e4..5m2..3'\n{other}-format = {names}"
    file = write_sweep(tmp_path, TINY + axes)
    text = halp("sweep --gather --out", tmp_path / "out", file).stdout
    titles = re.findall(r"^train loss, (.*)\n +m2 +m3$", text, re.M)
    assert titles == [f"{other}_format={name}" for name in names]


def test_the_shipped_sweep_has_its_210_runs(halp, tmp_path):
    env = {"HALP_DATA_DIR": idx.write(tmp_path / "data")}
    file = ROOT / "examples/sweeps/mnist-bits.toml"
    assert halp("sweep --gather --out", tmp_path / "out", file, env=env).status == 1
    rows = read_summary(tmp_path / "out")
    assert [(r["solver"], r["format"], r["bits"], r["n_epochs"]) for r in rows] == [
        (
            solver,
            {(5, 10): "fp16", (8, 7): "bf16", (8, 10): "tf32"}.get((e, m), f"e{e}m{m}"),
            str(1 + e + m),
            "10",
        )
        for solver in ["lp-sgd", "lp-svrg", "halp"]
        for e in range(2, 9)
        for m in range(1, 11)
    ]


def test_the_bits_are_those_of_the_role_that_varies(halp, tmp_path):
    file = write_sweep(tmp_path, TINY + "[grid]\ngradient-format = ['e5m2', 'mxfp4', 'int8']")
    halp("sweep --gather --out", tmp_path / "out", file)
    rows = read_summary(tmp_path / "out")
    assert [(r["exponent_bits"], r["mantissa_bits"], r["bits"]) for r in rows] == [
        ("5", "2", "8"),
        ("2", "1", "4.25"),
        ("0", "7", "8"),
    ]


def test_a_file_as_windows_saves_it_is_the_same_sweep(dry_run):
    text = TINY + "[grid]\nseed = [1, 2]  # Two.\n"
    assert dry_run("\ufeff" + text.replace("\n", "\r\n")) == dry_run(text)


# TINY has six lines, so each of these begins on line 7.
REFUSALS = [
    ("epochs = 3", ":7: unknown option 'epochs': did you mean 'n-epochs'?"),
    ("lr = 3", ":7: unknown option 'lr': did you mean 'alpha'?"),
    ("[gird]", ":7: unknown table 'gird': did you mean 'grid'?"),
    ("[solver.hapl]", ":7: unknown solver 'hapl': did you mean 'halp'?"),
    ("[solver.halp]\nsolver = 'sgd'", ":8: a solver's own table cannot set the solver"),
    ("solver = [\n'sgd',\n'svgr']", ":9: solver: unknown solver 'svgr': did you mean 'svrg'?"),
    ("alpha = [0.1, -1]", ":7: alpha: '-1' is not a finite, positive number"),
    ("alpha = true", ":7: alpha: a value must be a number, or text in quotes"),
    ("alpha = ''", ":7: alpha: the value is empty"),
    ("alpha = []", ":7: alpha has no values"),
    ("alpha = '0.1..0.5'", ":7: alpha: '0.1..0.5' is not a range of whole numbers"),
    ("seed = '5..2'", "did you mean 2..5?"),
    ("seed = 2..5", 'ranges need quotes, as in "halp" or "2..8"'),
    ("seed = { from = 1, to = 2 }", ':7: seed: write a value, a list, or a range such as "2..8"'),
    ("seed = ['1..3', 2]", ":7: seed: 2 is there twice"),
    ("shuffle = 'yes'", ":7: shuffle: it is a switch"),
    ("shuffle = true\nno-shuffle = true", ":8: no-shuffle cannot be set beside shuffle"),
    ("[grid]\nbs = [1, 2]", ":8: bs is set on line 6 too"),
    ("trace = 'a.h5'", ":7: --trace is not for a sweep"),
    ("exponent-bits = 4", ":7: exponent-bits and mantissa-bits make a format together"),
    ("exponent-bits = 4\nmantissa-bits = [3, false]", ":7: exponent-bits and mantissa-bits make"),
    ("exponent-bits = 4\nformat = 'fp16'", ":8: format cannot be set beside exponent-bits"),
    ("[[variant]]\nalpha = 1", ":7: a variant needs a name"),
    ("[[variant]]\nname = 'a'\n[[variant]]\nname = 'a'", ":9: line 7 has the name 'a' too"),
    ("model = ['mlp', 'lenet']", "the run model=lenet: the model does not fit the data"),
    ("trace-every = 2", "--trace-every needs --trace-snapshots"),
    (
        "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\ndataset = 'mnist'",
        "halp data fetch mnist",
    ),
    ("exponent-bits = '11..12'\nmantissa-bits = 2", "the run exponent_bits=12"),
]


@pytest.mark.parametrize(("lines", "message"), REFUSALS, ids=[lines for lines, _ in REFUSALS])
def test_a_fault_anywhere_is_refused_before_any_run(halp, tmp_path, lines, message):
    result = halp("sweep --out", tmp_path / "out", write_sweep(tmp_path, TINY + lines))
    assert (result.status, result.stdout) == (2, "")
    assert "sweep.toml" in result.stderr
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_bad_usage_is_refused(halp, tmp_path):
    file = write_sweep(tmp_path, TINY)
    (tmp_path / "summary.csv").write_text("mine")
    for arguments, message in [
        ([file], "needs --out DIR"),
        (["--dry-run", tmp_path / "absent.toml"], "No such file"),
        (["--dry-run", tmp_path], "Is a directory"),
        (["--dry-run", write_sweep(tmp_path, "", "empty.toml")], "it sets no option"),
        (["--dry-run", write_sweep(tmp_path, "seed = 1", "top.toml")], "belongs under [train]"),
        ([file, "--out", file], "cannot keep a sweep in"),
        ([file, "--out", tmp_path], "a summary.csv that is not a sweep's"),
    ]:
        result = halp("sweep", *arguments)
        assert result.status == 2
        assert message in result.stderr
    assert (tmp_path / "summary.csv").read_text() == "mine"


TOO_LARGE = {
    "one more": ("seed = '0..100000'", "the grid has 100001 runs, but the limit is 100000"),
    "a range": ("seed = '1..1000000000000'", "the grid has 1000000000000 runs"),
    "a product": ("".join(f"{k} = '1..65536'\n" for k in ["s", "T", "e", "a"]), "e+19 runs"),
    "a sum": (
        "".join(f"[[variant]]\nname = 'v{i}'\ns = '1..99999'\n" for i in range(999)),
        "limit",
    ),
    "long values": (f"seed = '1..99999'\ndata-dir = '{'x' * 4000}'", "more than the limit of"),
    "a long file": ("#" * 2**20, "at most 1048576 bytes"),
    "a deep key": ("[" + "a." * 400_000 + "a]", "at most"),
    "the deepest key": ("[" + "a." * 10_000 + "a]", "unknown table"),
}


@pytest.mark.parametrize(("lines", "message"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_too_large_a_grid_is_refused_in_little_memory(halp, tmp_path, lines, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (64 << 20, 64 << 20))

    file = write_sweep(tmp_path, TINY + lines)
    process = halp.start("sweep --dry-run", file, preexec_fn=cap, stderr=subprocess.PIPE, text=True)
    assert message in process.communicate()[1]
    assert process.returncode == 2
