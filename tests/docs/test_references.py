"""What the manual points to exists, and it leaves out no flag."""

import re
import shlex
import subprocess
import sys
from urllib.parse import unquote, urlsplit

import pytest

pytest.importorskip("markdown_it")

from support import manual

FLAG = r"(?<![\w-])--?[A-Za-z][\w-]*"


def broken_links(page):
    for link in page.links:
        url = urlsplit(link)
        if url.scheme:
            continue
        here = manual.ROOT / page.name
        path = (here.parent / unquote(url.path)).resolve() if url.path else here
        if not (path.exists() and path.is_relative_to(manual.ROOT)):
            yield link
        elif url.fragment and path.suffix == ".md":
            target = manual.read(str(path.relative_to(manual.ROOT)))
            if unquote(url.fragment) not in target.anchors:
                yield link


@pytest.mark.parametrize("name", [*manual.PAGES, "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_resolve(name):
    assert list(broken_links(manual.read(name))) == []


def test_a_broken_link_is_found():
    text = "[a](no.md) [b](docs/gpu.md#no) [c](docs/gpu.md#the-self-test) ![d](no.png) `[e](no)`"
    assert list(broken_links(manual.Page("README.md", text))) == [
        "no.md",
        "docs/gpu.md#no",
        "no.png",
    ]


def test_every_page_and_picture_is_linked_to():
    linked = {
        ((manual.ROOT / name).parent / urlsplit(link).path).resolve()
        for name in manual.PAGES
        for link in manual.read(name).links
    }
    files = [
        path for path in manual.ROOT.glob("docs/**/*") if path.suffix in (".md", ".png", ".svg")
    ]
    assert [path.name for path in files if path not in linked] == []


def test_the_python_reference_is_that_of_the_docstrings(tmp_path):
    script = "scripts/python_reference.py"
    subprocess.run([sys.executable, manual.ROOT / script, tmp_path / "page.md"], check=True)
    fresh = (tmp_path / "page.md").read_text("utf-8")
    assert manual.read("docs/python-reference.md").text == fresh, f"run python3 {script}"


def test_the_python_reference_has_every_public_name():
    names = set(pytest.importorskip("halp").__all__) - {"__version__", "InputError"}
    listed = re.findall(r"^## `halp\.(\w+)`", manual.read("docs/python-reference.md").text, re.M)
    assert set(listed) == names


def test_the_packages_to_install_are_those_of_the_set_up():
    setup = (manual.ROOT / "scripts/setup.sh").read_text("utf-8")
    lists = re.findall(r"^(?:build|python)_packages=\((.*?)\)", setup, re.M | re.S)
    needed = {name.split("|")[0] for name in shlex.split(" ".join(lists))}
    assert needed
    assert needed <= set(manual.read("docs/installing.md").blocks[0].text.split())


@pytest.fixture(scope="module")
def options(halp):
    """For each command, and for halp itself as "", each option as the list of its spellings."""
    found = {"": [["-h", "--help"], ["--version"]]}
    for command in re.findall(r"^  ([a-z]+)  ", halp.ok("--help").stdout, re.M):
        rows = re.findall(r"^  (-\S+)(.*)", halp.ok(command, "--help").stdout, re.M)
        found[command] = [
            re.findall(FLAG, names) + re.findall(rf"Also ({FLAG})", text) for names, text in rows
        ]
    assert ["-a", "--alpha"] in found["train"]
    return found


def unknown_words(script, options):
    """The commands and flags that a script gives to halp, and that halp does not have."""
    for line in script.replace("\\\n", " ").splitlines():
        for call in re.findall(r"(?:^|[\s/(])halp ([^|&;]*)", re.sub(r"(^|\s)#.*", "", line)):
            words = [word.strip("[]") for word in shlex.split(call)]
            command = words[0] if words and re.fullmatch("[a-z]+", words[0]) else ""
            if command not in options:
                yield f"halp {command}"
                continue
            known = {flag for spellings in options[command] for flag in spellings}
            if command == "minbits":  # It takes these too, but its help only says so.
                known |= {flag for spellings in options["train"] for flag in spellings}
            for word in words[: words.index("--")] if "--" in words else words:
                if (flag := re.match(FLAG, word)) and flag[0] not in known:
                    yield f"halp {command} {flag[0]}"


@pytest.mark.parametrize("name", manual.PAGES)
def test_commands_that_are_not_run_have_real_flags(options, name):
    page = manual.read(name)
    scripts = [span for span in page.code_spans if span.startswith("halp ")]
    for block in page.blocks:
        if "not run" in block.markers and block.language == "sh":
            scripts.append(block.text)
        elif "not run" in block.markers and block.language == "console":
            scripts += [command for command, _ in manual.session(block.text)]
    assert [word for script in scripts for word in unknown_words(script, options)] == []


def test_a_wrong_flag_is_found(options):
    script = "bin/halp train -T=6 \\\n --alfa 1 && halp trian\nhalp round [--cuda] -- -inf # -x"
    expected = ["halp train --alfa", "halp trian", "halp round --cuda"]
    assert list(unknown_words(script, options)) == expected


def test_every_flag_is_in_the_manual(options):
    text = re.sub("<!--.*?-->", "", " ".join(manual.read(x).text for x in manual.PAGES), flags=re.S)
    mentioned = set(re.findall(FLAG, text))
    missing = [
        f"halp {command} {spellings[-1]}"
        for command, rows in options.items()
        for spellings in rows
        if not mentioned & {*spellings}
    ]
    assert not missing, ", ".join(missing)
