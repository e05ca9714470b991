"""Fit the cost model's rates: `measure FILE` on a GPU, and then `fit FILE...` anywhere. Fitting needs SciPy."""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from warpsmith.operators import conv_cost, cost, quantized_cost, selection
from warpsmith.operators.geometry import DIRECTIONS
from warpsmith.operators.implicit import WgmmaConv
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.simulator import settings

from .conv import Layer, random_convolutions
from .shapes import random_layers, random_shapes
from .trials import DENSE, posed, posed_layer, trial

CONVOLUTIONS = "conv"
"""In place of two formats. A shape is then a direction and a `Layer`."""


def problem_of(shape, formats, device):
    if formats == CONVOLUTIONS:
        return posed_layer(shape[0], Layer(*shape[1:]), device).problem
    return posed(*shape, device, formats).problem


def model_of(formats):
    return conv_cost if formats == CONVOLUTIONS else cost if tuple(formats) == DENSE else quantized_cost


def measure(count, formats):
    card, model, rows = gpu(0), model_of(formats), []
    if model is conv_cost:
        shapes = [(direction, *layer) for layer in random_convolutions(count // 3) for direction in DIRECTIONS]
    else:
        shapes = (random_shapes if model is cost else random_layers)(count)
    for shape in shapes:
        seconds = trial(problem_of(shape, formats, card), margin=1.35 if model is cost else 2)
        rows.append({"shape": shape, "seconds": {x.metadata.operator_name: time for x, time in seconds.items()}})
    return {"card": card.name, "sms": card.sms, "bandwidth": card.bandwidth, "formats": formats, "rows": rows}


class Sample(NamedTuple):
    arguments: tuple
    """Of the model's `seconds`."""
    seconds: float
    is_on_the_menu: bool


def samples(results):
    """For each shape, one for each configuration."""
    device = settings.get()
    for result in results:
        card = cost.Card(result["sms"], result["bandwidth"])
        for row in result["rows"]:
            problem, timed = problem_of(row["shape"], result["formats"], device), []
            usual = {x.metadata.operator_name for x in selection.ranked(problem, device)}
            for x in selection.ranked(problem, device, every=True):
                if (name := x.metadata.operator_name) in row["seconds"]:
                    gemm, own = (x.design.gemm, x.as_gemm(problem)) if isinstance(x, WgmmaConv) else (x, problem)
                    arguments = gemm.design.choice.config, gemm.work(own), card
                    timed.append(Sample(arguments, row["seconds"][name], name in usual))
            yield timed


def fit(shapes, model):
    """What counts is the order of a shape's faster configurations, and that no slow one is mistaken for those."""
    from scipy.optimize import least_squares

    shape = np.array([i for i, timed in enumerate(shapes) for _ in timed])
    arguments, seconds, _ = zip(*(sample for timed in shapes for sample in timed), strict=True)
    weight = (np.array([min(x.seconds for x in timed) for timed in shapes])[shape] / seconds) ** 3
    start = np.log(model.RATES)

    def residuals(logs):
        rates = model.Rates(*np.exp(logs).tolist())
        error = np.log(np.array([model.seconds(*each, rates) for each in arguments]) / seconds)
        common = np.bincount(shape, error * weight) / np.bincount(shape, weight)
        return np.concatenate(
            [(error - 0.7 * common[shape]) * np.maximum(weight, (error < 0) / 2), (logs - start) / 10]
        )

    return model.Rates(*np.exp(least_squares(residuals, start, loss="soft_l1", f_scale=0.04, max_nfev=25).x).tolist())


def gap(shapes, model, rates):
    """How much longer the model's choice from the menu takes than the best of all, as a geometric mean."""
    logs = []
    for timed in shapes:
        chosen = min(timed, key=lambda x: (not x.is_on_the_menu, model.seconds(*x.arguments, rates)))
        logs.append(np.log(chosen.seconds / min(x.seconds for x in timed)))
    return np.expm1(np.mean(logs))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("step", choices=["measure", "fit"])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--shapes", type=int, default=200, help="how many random ones to measure")
    parser.add_argument("--formats", nargs=2, default=DENSE, metavar=("A", "B"), help="bf16, or those of ws.quantize")
    parser.add_argument("--convolutions", dest="formats", action="store_const", const=CONVOLUTIONS, help="in bf16")
    arguments = parser.parse_args()
    if arguments.step == "measure":
        with arguments.files[0].open("x") as file:
            json.dump(measure(arguments.shapes, arguments.formats), file)
        return
    results = [json.loads(path.read_text()) for path in arguments.files]
    if len(models := {model_of(result["formats"]) for result in results}) > 1:
        parser.error("dense products, quantised ones and convolutions have a model each; fit their files apart")
    shapes, model = list(samples(results)), models.pop()
    rates = fit(shapes, model)
    for name, rate in rates._asdict().items():
        print(f"{name}: float = {float(f'{rate:.3g}')}")
    now, before = gap(shapes, model, rates), gap(shapes, model, model.RATES)
    print(f"The model's choice is {now:.1%} behind the best, and was {before:.1%}.")


if __name__ == "__main__":
    main()
