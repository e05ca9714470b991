"""Fit the cost model's rates: `measure FILE` on a GPU, and then `fit FILE...` anywhere. Fitting needs SciPy."""

import argparse
import json
from pathlib import Path

import numpy as np

from warpsmith.operators import cost, menu, quantized_cost, selection
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.simulator import settings

from .shapes import random_layers, random_shapes
from .trials import DENSE, posed, trial


def measure(shapes, formats):
    card, rows = gpu(0), []
    for shape in shapes:
        seconds = trial(*shape, formats, margin=1.35 if formats == DENSE else 2)
        rows.append({"shape": shape, "seconds": {x.design.choice.name: time for x, time in seconds.items()}})
    return {"card": card.name, "sms": card.sms, "bandwidth": card.bandwidth, "formats": formats, "rows": rows}


def samples(results):
    """For each shape, the arguments of the model's `seconds` and the measured time, by configuration."""
    for result in results:
        card = cost.Card(result["sms"], result["bandwidth"])
        for row in result["rows"]:
            problem, _, device, _ = posed(*row["shape"], settings.get(), result["formats"])
            choices = {x.design.choice.name: x for x in selection.ranked(problem, device, every=True)}
            yield {
                name: ((x.design.choice.config, x.work(problem), card), row["seconds"][name])
                for name, x in choices.items()
                if name in row["seconds"]
            }


def fit(shapes, model):
    """What counts is the order of a shape's faster configurations, and that no slow one is mistaken for those."""
    from scipy.optimize import least_squares

    shape = np.array([i for i, timed in enumerate(shapes) for _ in timed])
    arguments, seconds = zip(*(sample for timed in shapes for sample in timed.values()), strict=True)
    weight = (np.array([min(time for _, time in timed.values()) for timed in shapes])[shape] / seconds) ** 3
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
    further, logs = {choice.name for choice in menu.FURTHER} if model is cost else set(), []
    for timed in shapes:
        _, time = min((timed[name] for name in set(timed) - further), key=lambda x: model.seconds(*x[0], rates))
        logs.append(np.log(time / min(time for _, time in timed.values())))
    return np.expm1(np.mean(logs))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("step", choices=["measure", "fit"])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--shapes", type=int, default=200, help="how many random ones to measure")
    parser.add_argument("--formats", nargs=2, default=DENSE, metavar=("A", "B"), help="bf16, or those of ws.quantize")
    arguments = parser.parse_args()
    if arguments.step == "measure":
        formats = tuple(arguments.formats)
        with arguments.files[0].open("x") as file:
            json.dump(measure((random_shapes if formats == DENSE else random_layers)(arguments.shapes), formats), file)
        return
    results = [json.loads(path.read_text()) for path in arguments.files]
    if len(kinds := {tuple(result["formats"]) == DENSE for result in results}) > 1:
        parser.error("dense and quantised products have a model each; fit their files apart")
    shapes, model = list(samples(results)), cost if kinds.pop() else quantized_cost
    rates = fit(shapes, model)
    for name, rate in rates._asdict().items():
        print(f"{name}: float = {float(f'{rate:.3g}')}")
    now, before = gap(shapes, model, rates), gap(shapes, model, model.RATES)
    print(f"The model's choice is {now:.1%} behind the best, and was {before:.1%}.")


if __name__ == "__main__":
    main()
