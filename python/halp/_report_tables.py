"""What the report says of the runs in a folder, whether a sweep or a search made them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from ._drawing import MEASURES, is_accuracy
from ._html import Html, table, tag
from ._sweep import Sweep, value_text
from ._sweep_series import MISHAPS, format_axes

NONE = "\N{EN DASH}"
_MOST_ROWS = 1000


def shell_words(command: str) -> list[str]:
    """Each with its quotes."""
    return re.findall(r"(?:'[^']*'|\\.|[^ '\\])+", command)


def overview(name: str, sweep: Sweep) -> Iterator[Html]:
    counts, total = sweep.counts, len(sweep.runs)
    words = {"finished": "finished"} | MISHAPS
    ends = ", ".join(f"{count} {words[status]}" for status, count in counts.items() if count)
    yield tag("p", f"{total} run{'s' * (total > 1)} in {name}: {ends}.")
    first, *others = (shell_words(command)[2:] for command in sweep.runs["command"])
    shared = set(first).intersection(*others)
    if flags := [flag for flag in first if flag in shared]:
        yield tag("p", "All runs have ", *(tag("code", f"{x} ", class_="flag") for x in flags))


def whole_numbers(numbers: Iterable[int]) -> str:
    """In rising order, such as "1, 2, 7..9"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return ", ".join(f"{x[0]}..{x[-1]}" if len(x) > 2 else ", ".join(map(str, x)) for x in runs)


def _keys(sweep: Sweep) -> list[str]:
    """The columns that tell a setting."""
    spelling = ["seed", *format_axes(sweep)]
    return list(dict.fromkeys(["solver", "format", *(x for x in sweep.axes if x not in spelling)]))


def _cell(value: object) -> str:
    return NONE if value is None or value != value else value_text(value)


def result_text(value: float, measure: str, spread: float = math.nan) -> str:
    if math.isnan(value):
        return NONE
    text, more = (
        (f"{value:.2%}", f"{100 * spread:.2f}")
        if is_accuracy(measure)
        else (f"{value:.4g}", f"{spread:.2g}")
    )
    return text if math.isnan(spread) else f"{text} ± {more}"


def long_table(
    title: str, headings: list[str], rows: list[list[str]], total: int, numbers: int, shown: bool
) -> Html:
    rest = [tag("p", f"These are the first {len(rows)}: see summary.csv.")] * (total > len(rows))
    summary = tag("summary", f"{title} ({total})")
    return tag(
        "details", summary, *rest, table(headings, rows, numbers), **({"open": ""} if shown else {})
    )


def settings_table(sweep: Sweep, measures: Sequence[str]) -> Iterator[Html]:
    keys, summary = _keys(sweep), sweep.summary()
    words = {"finished": "finished"} | MISHAPS
    rows = [
        [
            *(_cell(row[key]) for key in keys),
            ", ".join(f"{row[status]} {word}" for status, word in words.items() if row[status]),
            *(result_text(row[measure], measure, row[f"{measure}_std"]) for measure in measures),
        ]
        for row in summary.head(_MOST_ROWS).to_dict("records")
    ]
    headings = [*keys, "Runs", *(MEASURES[measure] for measure in measures)]
    title = "Settings, with the mean and standard deviation over their finished seeds"
    yield long_table(title, headings, rows, len(summary), len(measures), shown=len(rows) <= 30)


def run_tables(sweep: Sweep, measures: Sequence[str]) -> Iterator[Html]:
    keys = [*_keys(sweep), "seed"]
    for status in ("failed", "diverged"):
        runs = sweep.runs[sweep.runs["status"] == status]
        records = runs.head(_MOST_ROWS).to_dict("records")
        rows = [[_cell(row[key]) for key in (*keys, "message")] for row in records]
        if rows:
            title = f"Runs that {status}"
            yield long_table(
                title, [*keys, "Message"], rows, len(runs), 0, shown=status == "failed"
            )
    rows = [
        [
            *(_cell(row[key]) for key in keys),
            MISHAPS.get(row["status"], row["status"]),
            tag("details", tag("summary", row["id"]), tag("code", row["command"])),
            *(result_text(row[measure], measure) for measure in measures),
        ]
        for row in sweep.runs.head(_MOST_ROWS).to_dict("records")
    ]
    headings = [*keys, "Status", "Folder in runs/", *(MEASURES[measure] for measure in measures)]
    yield long_table(
        "All runs, with their commands", headings, rows, len(sweep.runs), len(measures), shown=False
    )
