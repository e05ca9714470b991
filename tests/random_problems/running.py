"""From two numbers, a form's and a problem's, to a call that has been checked."""

import warpsmith as ws
from tests.forcing import forced, general_operators
from tests.random_problems import convolutions
from tests.random_problems.draws import Draw
from tests.random_problems.frames import Frames, ImageFrames
from tests.random_problems.operations import ROTA, menu_configuration
from warpsmith.operators import selection

_CHOOSERS = [*["the model"] * 3, *["lot"] * 13, 75, 80, 80, 89]
"""Of the operator. A number is a card, whose general kernels draw lots."""
_best = selection.best
FIRST_CONVOLUTION = 100_000
"""The forms from this one on are convolutions."""


def _rota(form):
    return ROTA if form < FIRST_CONVOLUTION else convolutions.ROTA


def operation_of(form):
    return (rota := _rota(form))[form % len(rota)]


def check(device, form, problem, is_large, cc=90):
    operation, (rounds, place) = operation_of(form), divmod(form, len(rota := _rota(form)))
    draw = Draw(form, problem, is_large, turn=rounds * rota.count(operation) + rota[:place].count(operation))
    frames, sms = (Frames if rota is ROTA else ImageFrames)(draw, device), draw.of_form("sms").choice([4, 4, 5, 8])
    chooser = (
        "the model" if operation is menu_configuration else draw.pick("operator by", _CHOOSERS if cc == 90 else ["lot"])
    )
    try:
        with forced(lambda *asked: _chosen(draw, chooser, *asked)), ws.simulator(sms=sms, time_limit=None, cc=cc):
            operation(draw, frames)
        frames.check()
    except Exception as error:
        command = (
            f"python -m tests.random_problems {form} {problem}{' --gpu' * device.is_gpu}{f' --cc {cc}' * (cc != 90)}"
        )
        error.add_note(f"{operation.__name__}, which `{command}` repeats:\n{draw}")
        raise


def _chosen(draw, chooser, problem, device):
    """Lots are the form's, so its problems share a kernel, which meets sizes that the model would keep from it."""
    if chooser == "the model" and not draw.trait:
        operator = _best(problem, device)
    else:
        operators = selection.ranked(problem, device, every=True)
        if draw.trait:
            operators = [x for x in operators if draw.trait in x.metadata.operator_name.split(".")] or operators
        elif chooser != "lot":
            operators = general_operators(problem, chooser) or operators
        operator = min(operators, key=lambda x: draw.of_form(x.metadata.operator_name.partition(".tile")[2]).random())
    draw.notes["operators"] = [*draw.notes.get("operators", []), operator.metadata.operator_name]
    return operator
