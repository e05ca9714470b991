"""The usual epilogue: `activation(alpha * product + beta * c + bias)`."""

from .functions import ACTIVATIONS
from .terms import Term, Trace


def check_activation(activation: object, label: str = "activation") -> None:
    if activation is not None and not (isinstance(activation, str) and activation in ACTIVATIONS):
        raise ValueError(f"`{label}` must be one of {', '.join(map(repr, ACTIVATIONS))}, not {activation!r}")


def activated(value: Term, activation: str | None) -> Term:
    return value.trace.apply(activation, value) if activation else value


def linear(trace: Trace, present: tuple[str, ...], activation: str | None, after_bias: int = 0) -> Term:
    """The bias lies along the axis that has so many `after_bias`."""
    value = trace.accumulator()
    if "alpha" in present:
        value = trace.input("alpha") * value
    if "beta" in present:
        # As in BLAS, a beta of 0 hides even a NaN in c.
        beta, zero = trace.input("beta"), trace.constant(0)
        value = value + beta * trace.apply("where", beta != zero, trace.input("c"), zero)
    elif "c" in present:
        value = value + trace.input("c")
    if "bias" in present:
        bias = trace.input("bias")
        value = value + (bias.reshape(-1, *[1] * after_bias) if after_bias else bias)
    return activated(value, activation)
