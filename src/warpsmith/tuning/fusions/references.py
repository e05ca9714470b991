"""Each fusion's definition, by NumPy in float64."""

from collections.abc import Callable, Mapping
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...operators.fusions import Norm, OperandSum, Softmax, TopK
from ...operators.fusions.chain import Chain
from ...operators.fusions.problem import FusedProblem
from ..judging import product_error, rounding
from .bounds import F32_ERROR, Bounded

Given = Mapping[str, Any]
"""Some rows of one batch, or some images, and the numbers. What the call lacks is None."""
Multiply = Callable[[Bounded, str], Bounded]
"""By the weights of that name."""


@singledispatch
def reference(problem: FusedProblem, x: Given, multiply: Multiply) -> Mapping[str, Bounded]:
    """Its results, by name. There may be others."""
    raise TypeError(f"{problem.FUNCTION} has no reference")


@reference.register
def _softmax(problem: Softmax, x: Given, multiply: Multiply) -> Mapping[str, Bounded]:
    weights, lse = _weights(_scores(x, multiply))
    return {
        "out": weights._replace(slack=weights.slack + weights.value * rounding(problem["out"].array.dtype)),
        "lse": lse,
    }


@reference.register
def _top_k(problem: TopK, x: Given, multiply: Multiply) -> Mapping[str, Bounded]:
    """Near ties may fall either way, so indices are judged by the scores that they pick."""
    scores, slack, _ = _scores(x, multiply)
    greatest = -np.sort(np.partition(-scores, problem.options.k - 1)[:, : problem.options.k])
    slack = np.broadcast_to(2 * slack.max(-1, keepdims=True), greatest.shape)

    def picked(indices: NDArray[Any]) -> NDArray[Any]:
        columns = np.clip(indices, 0, scores.shape[1] - 1)
        are_distinct = np.diff(np.sort(columns)).all(-1, keepdims=True)
        return np.where(are_distinct & (columns == indices), np.take_along_axis(scores, columns, -1), np.nan)

    return {"out": _weights(Bounded(greatest, slack))[0], "indices": Bounded(greatest, slack, picked)}


@reference.register
def _norm(problem: Norm, x: Given, multiply: Multiply) -> Mapping[str, Bounded]:
    """One method rounds the hidden values times the weight, another that times `b1`, and the third the normed ones."""
    element, options = problem["a"].array.dtype, problem.options
    exact = multiply(Bounded(x["a"]), "b0").plus(x["bias0"]).plus(x["residual"])
    hidden, slack, _ = exact.rounded(element)
    centred = hidden - hidden.mean(-1, keepdims=True) * (options.norm == "layer")
    spread = np.sqrt(np.square(centred).mean(-1, keepdims=True) + x["eps"])
    gain = 1 / np.where(spread, spread, np.inf)
    slack = gain * (slack + slack.mean(-1, keepdims=True) + (rounding(element) + F32_ERROR) * np.abs(hidden))
    normed, slack, _ = Bounded(centred * gain, slack).times(x["norm_weight"]).plus(x["norm_bias"])
    result = multiply(Bounded(normed, slack + rounding(element) / 2 * np.abs(normed)), "b1").plus(x["bias1"])
    return {"out": result.activated(options.activation, problem["out"].array.dtype), "hidden": exact}


@reference.register
def _operand_sum(problem: OperandSum, x: Given, multiply: Multiply) -> Mapping[str, Bounded]:
    rows = x["a"] if problem.options.of == "a" else x["b"].T
    sums, error = rows.sum(-1, keepdims=True), product_error(problem.form.precision, rows.shape[1])
    slack = error * (np.abs(sums) + np.linalg.norm(rows, axis=-1, keepdims=True))
    return {"out": _scores(x, multiply), f"{problem.options.of}_sums": Bounded(sums, slack)}


@reference.register
def _chain(problem: Chain, x: Given, multiply: Multiply) -> Mapping[str, Bounded]:
    (first, weights0, weights1, *_), options, element = problem.ROLES, problem.options, problem.read[0].array.dtype
    hidden = multiply(Bounded(x[first]), weights0).times(x["alpha0"]).plus(x["bias0"])
    result = multiply(hidden.activated(options.activation0, element).rounded(element), weights1).times(x["alpha1"])
    result = result.plus(x["c"] if x["beta"] is None else x["beta"] * x["c"]).plus(x["bias1"])
    return {"out": result.activated(options.activation1, problem["out"].array.dtype)}


def _scores(x: Given, multiply: Multiply) -> Bounded:
    return multiply(Bounded(x["a"]), "b").times(x["alpha"]).plus(x["bias"])


def _weights(scores: Bounded) -> tuple[Bounded, Bounded]:
    """The softmax of each row, and its log-sum-exp."""
    pivot = scores.value.max(-1, keepdims=True)
    total = (terms := np.exp(scores.value - pivot)).sum(-1, keepdims=True)
    summing = (scores.value.shape[1] ** 0.5 + 16) * 2.0**-23
    weights, slack = terms / total, scores.slack + F32_ERROR * (np.abs(scores.value) + np.abs(pivot))
    shared = (weights * slack).sum(-1, keepdims=True) + summing
    return Bounded(weights, weights * np.expm1(slack + shared)), Bounded(pivot + np.log(total), shared)
