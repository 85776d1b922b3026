"""`halp formats`, against the formats' specifications and NumPy."""

import re

import numpy as np
import pytest

# bits, bias, max, min normal, min subnormal, result of overflow
SPECIFIED = {
    "e4m3": (8, 7, 240, 2**-6, 2**-9, "inf"),
    "e4m3fn": (8, 7, 448, 2**-6, 2**-9, "nan"),
    "e5m2": (8, 15, 57344, 2**-14, 2**-16, "inf"),
    "e4m3fnuz": (8, 8, 240, 2**-7, 2**-10, "nan"),
    "e5m2fnuz": (8, 16, 57344, 2**-15, 2**-17, "nan"),
    "e4m3b11fnuz": (8, 11, 30, 2**-10, 2**-13, "nan"),
    "e3m2fn": (6, 3, 28, 2**-2, 2**-4, "max"),
    "e2m3fn": (6, 1, 7.5, 1, 2**-3, "max"),
    "e2m1fn": (4, 1, 6, 1, 2**-1, "max"),
    "e8m0": (8, 127, 2.0**127, 2**-127, None, "nan"),
    "bf16": (16, 127, 255 * 2.0**120, 2**-126, 2**-133, "inf"),
    "e6m9": (16, 31, 1023 * 2**22, 2**-30, 2**-39, "inf"),
    "binary8p4se": (8, 8, 224, 2**-7, 2**-10, "inf"),
    "binary8p4sf": (8, 8, 240, 2**-7, 2**-10, "max"),
}


def describe(halp, name):
    lines = halp.ok("formats", name).stdout.splitlines()
    return dict(re.split(r" {2,}", line, maxsplit=1) for line in lines)


@pytest.mark.parametrize("name", SPECIFIED)
def test_one_format_is_as_specified(halp, name):
    shown = describe(halp, name)
    assert shown["format"] == name
    assert SPECIFIED[name] == (
        int(shown["bits"].split()[0]),
        int(shown["bias"]),
        float(shown["max"]),
        float(shown["min normal"]),
        None if shown["min subnormal"] == "none" else float(shown["min subnormal"]),
        shown["overflow"],
    )


@pytest.mark.parametrize("name", ["float16", "float32", "float64"])
def test_ieee_formats_agree_with_numpy(halp, name):
    shown, info = describe(halp, name), np.finfo(name)
    numbers = [float(shown[key]) for key in ("max", "min normal", "min subnormal", "epsilon")]
    assert numbers == [float(x) for x in (info.max, info.tiny, info.smallest_subnormal, info.eps)]
    assert shown["specials"] == "inf nan -0"


@pytest.mark.parametrize(
    ("alias", "name"), [("FP16", "fp16"), ("e5m10", "fp16"), ("float8_e4m3fn", "e4m3fn")]
)
def test_other_spellings_name_the_same_format(halp, alias, name):
    assert describe(halp, alias) == describe(halp, name)


def test_the_list_has_every_named_format(halp):
    table = halp.ok("formats").stdout.split("\n\n")[0]
    rows = {words[0]: words[1:4] for words in map(str.split, table.splitlines())}
    assert {"fp16", "tf32", "fp32", "fp64"} <= rows.keys()
    for name in SPECIFIED.keys() - {"e6m9", "binary8p4se", "binary8p4sf"}:
        bits, bias, largest = SPECIFIED[name][:3]
        assert rows[name] == [str(bits), str(bias), f"{largest:g}"]


@pytest.mark.parametrize(
    ("name", "bits", "element"),
    [
        ("mxfp8_e4m3", 8.25, "e4m3fn"),
        ("mxfp6_e2m3", 6.25, "e2m3fn"),
        ("mxfp4", 4.25, "e2m1fn"),
        ("mxint8", 8.25, "int8:frac=6"),
        ("nvfp4", 4.5, "e2m1fn"),
    ],
)
def test_a_block_format_shows_its_true_bits(halp, name, bits, element):
    shown = describe(halp, name)
    assert (float(shown["bits a value"]), shown["element"]) == (bits, element)
    assert re.search(rf"^{name} +{bits} ", halp.ok("formats").stdout, re.MULTILINE)


def test_fixed_point_and_changed_formats(halp):
    shown = describe(halp, "int4")
    assert [shown[key] for key in ("lowest", "max", "step", "specials")] == ["-8", "7", "1", "none"]
    changed = describe(halp, "e4m3 --bias 8 --flush-to-zero")
    assert changed == describe(halp, "e4m3:bias=8:ftz")
    assert (changed["max"], changed["min subnormal"]) == ("120", "none")


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("mxfp8", "did you mean 'mxfp8_e4m3'"),
        ("MXFP6", "did you mean 'mxfp6_e3m2'"),
        ("fp8_e4m3", "did you mean 'e4m3fn'"),
        ("half", "did you mean 'fp16'"),
        ("double", "did you mean 'fp64'"),
        ("fp16:stoc-b4", "--rounding stoc-b4"),
    ],
)
def test_a_common_slip_is_led_to_what_was_meant(halp, typed, advice):
    result = halp("formats", typed)
    assert result.status == 2
    assert advice in result.stderr
