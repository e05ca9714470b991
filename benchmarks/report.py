"""Rewrite the tables of docs/performance.md from the saved results: `python -m benchmarks.report`."""

import json
import statistics
from functools import partial
from pathlib import Path

RESULTS = Path(__file__).with_name("results")
PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
MARKER = "<!-- Below here is written by `python -m benchmarks.report`. -->\n"
ALIGNED = "large", "short-k", "waves", "small", "decode"
"""Together, they are the aligned suite."""
PLAIN = "peer_us", "ours_us"
RATIOS = {"Ratio": PLAIN, "Ratio, tuned": ("peer_us", "tuned_us"), "Ratio to torch.compile": ("compiled_us", "ours_us")}


def section(result):
    rows, versions = result["rows"], ", ".join(f"{name} {version}" for name, version in result["versions"].items())
    columns = {
        "Case": lambda row: row["case"],
        "warpsmith": partial(_time, side="ours_us"),
        "Peer": partial(_time, side="peer_us"),
    }
    ratios = {title: sides for title, sides in RATIOS.items() if title == "Ratio" or rows[0].keys() >= set(sides)}
    columns |= {title: partial(_ratio, sides=sides) for title, sides in ratios.items()}
    if result["suite"] == "precisions":
        columns["Error"] = lambda row: row["error"]
    if "extra_mib" in rows[0]:
        columns = {"Case": columns["Case"], "Peak extra memory": lambda row: f"{row['extra_mib']:.1f} MiB"}
    table = [
        list(columns),
        ["---", *["--:"] * (len(columns) - 1)],
        *([cell(row) for cell in columns.values()] for row in rows),
    ]
    if all("peer_us" in row for row in rows) and len(rows) > 1 and result["suite"] != "precisions":
        table.append(["**Geometric mean**", "", "", *(f"**{_mean(rows, x):.3f}**" for x in ratios.values())])
    lines = [f"### {result['suite']}", "", f"{result['card']}, {result['date']}; {versions}.", ""]
    return "\n".join([*lines, *(f"| {' | '.join(cells)} |" for cells in table)]) + "\n"


def summary(results):
    rows = [row for result in results if result["suite"] in ALIGNED for row in result["rows"]]
    worst = min(rows, key=lambda row: row["peer_us"] / row["ours_us"])
    return (
        f"The aligned suite ({', '.join(ALIGNED)}; {len(rows)} shapes) has a geometric mean of "
        f"**{_mean(rows, PLAIN):.3f}**. Its lowest ratio is {_ratio(worst, PLAIN)}, at {worst['case']}.\n"
    )


def _mean(rows, sides):
    return statistics.geometric_mean(row[sides[0]] / row[sides[1]] for row in rows)


def _ratio(row, sides):
    return f"{row[sides[0]] / row[sides[1]]:.2f}" if "peer_us" in row else ""


def _time(row, side):
    if side not in row:
        return ""
    time = f"{row[side] / 1e3:.0f} ms" if row[side] >= 1e4 else f"{row[side]:.1f} µs"
    if "bytes" in row:
        return f"{time}, {row['bytes'] / row[side] / 1e6:.2f} TB/s"
    return f"{time}, {row['flops'] / row[side] / 1e6:.0f} TFLOP/s" if row.get("flops") else time


def page():
    results = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    results.sort(key=lambda result: (*ALIGNED, result["suite"]).index(result["suite"]))
    return "\n".join(
        [PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER, summary(results), *map(section, results)]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
