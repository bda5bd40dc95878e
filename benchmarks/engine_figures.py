"""The figures of `wavetune moe`."""

from pathlib import Path

from result_files import RESULTS, Row, read, table

RIVALS = {"default": "the default", "published": "the published file", "oracle": "the search"}


def gain(row: Row, rival: str) -> str:
    theirs = row.get(f"{rival}_us")
    return f"{float(theirs) / float(row['wavetune_us']):.3f}×" if theirs else ""


def coverage(rows: list[Row]) -> str:
    searched = [row for row in rows if row.get("oracle_us")]
    if not searched:
        return ""
    text = (
        f" Of {int(searched[0]['working_configs']):,} configs that work, the search timed "
        f"{min(int(row['on_own_binaries']) for row in searched):,} on their own binaries."
    )
    rest = [float(least) for row in searched if (least := row["least_slowdown_of_rest"])]
    if rest:
        text += f" On shared binaries the rest took at least {min(rest):.2f}× the best time."
    return text


def figure(folder: Path) -> str:
    (summary,) = read(folder / "summary.csv")
    rows = read(folder / "sizes.csv")
    lines = (
        [f"{int(row['tokens']):,}", f"{float(row['wavetune_us']):.1f}"]
        + [gain(row, rival) for rival in RIVALS]
        for row in rows
    )
    header = ["tokens", "our file, µs", *(f"over {name}" for name in RIVALS.values())]
    title = "**{engine}**, `{file}`, Triton {triton}, {cores} cores.".format_map(summary)
    cost = f"The command took {float(summary['tuning_s']):.0f} s, and wrote {summary['keys']} keys."
    return f"{title}\n\n{table(header, lines)}\n\n{cost}{coverage(rows)}"


def engines() -> str:
    paths = sorted(RESULTS.glob("engines/*/*/summary.csv"))
    return "\n\n".join(figure(path.parent) for path in paths)
