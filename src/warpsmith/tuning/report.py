"""Results as rows, and rows as CSV or JSON."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from math import isfinite
from typing import Any, NamedTuple

from .measuring import Measurement
from .shapes import Shape

Row = dict[str, Any]


class Result(NamedTuple):
    """Of one shape."""

    shape: Shape
    flops: int
    bytes: int
    measurements: list[Measurement]
    chosen: str
    """The operator that a call gets."""
    baseline: str | None
    """What speed-ups are relative to: the peer in a profile, and the cost model's choice in tuning."""

    def find(self, operator: str | None) -> Measurement | None:
        return next((each for each in self.measurements if each.operator == operator), None)

    def tflops(self, measurement: Measurement) -> float | None:
        return measurement.microseconds and self.flops / measurement.microseconds / 1e6

    def gb_per_second(self, measurement: Measurement) -> float | None:
        return measurement.microseconds and self.bytes / measurement.microseconds / 1e3

    def speedup(self, measurement: Measurement) -> float | None:
        baseline = self.find(self.baseline)
        if baseline is None or not (baseline.microseconds and measurement.microseconds):
            return None
        return baseline.microseconds / measurement.microseconds


def rows(results: Sequence[Result], card: str) -> list[Row]:
    """One for each measurement. They start with a shape file's columns."""
    return [
        {
            "operation": result.shape.operation,
            **asdict(result.shape),
            "flops": result.flops,
            "bytes": result.bytes,
            "card": card,
            "operator": each.operator,
            "chosen": each.operator == result.chosen,
            "status": each.status,
            "microseconds": _rounded(each.microseconds),
            "tflops": _rounded(result.tflops(each)),
            "gb_per_second": _rounded(result.gb_per_second(each)),
            "speedup": _rounded(result.speedup(each)),
            "error": _rounded(each.error),
            "note": each.note,
        }
        for result in results
        for each in result.measurements
    ]


def as_json(rows: Sequence[Row]) -> str:
    return json.dumps(list(rows), indent=1) + "\n"


def as_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in rows for column in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _inert(cell) for column, cell in row.items()} for row in rows)
    return text.getvalue()


FORMATS = {"csv": as_csv, "json": as_json}


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. One that splits on semicolons sees more starts."""
    if not isinstance(cell, str):
        return cell
    return ";".join("'" * part.lstrip(' \t\r\n"').startswith(tuple("=+-@")) + part for part in cell.split(";"))


def _rounded(number: float | None) -> float | None:
    """JSON has no infinity."""
    return float(f"{number:.5g}") if number is not None and isfinite(number) else None
