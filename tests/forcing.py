"""Making the functions run an operator that the cost model would not pick here."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

from warpsmith.arch import Arch
from warpsmith.functions import warm
from warpsmith.operators import selection
from warpsmith.operators.conv_problem import ConvProblem
from warpsmith.operators.forms import Form
from warpsmith.operators.general import GeneralGemm
from warpsmith.operators.implicit import GeneralConv


def conv_operators(problem, cc=90, family=None, every=False):
    """Those that a card would rank, best first, if it had only that `family`."""
    with patch.object(selection, "CONVOLUTIONS", (family,) if family else selection.CONVOLUTIONS):
        return selection.ranked(problem, SimpleNamespace(arch=Arch(cc)), every)


def general_operators(problem, cc):
    """Those written for that card. An H100 and the simulator run their very source."""
    if isinstance(problem, ConvProblem):
        return conv_operators(problem, cc, GeneralConv)
    form = Form.of(problem, problem.stored)
    return [x for x in GeneralGemm.of_form(form, None, cc, every=False) if not x.objection(problem)]


@contextmanager
def forced(choose):
    """`choose(problem, device)` gives the operator."""
    warm.forget()
    try:
        with patch.object(selection, "best", choose):
            yield
    finally:
        warm.forget()


def on_card(cc):
    """Hopper's own choice, or else that card's general kernel."""
    if cc == 90:
        return forced(selection.best)
    return forced(lambda problem, device: min(general_operators(problem, cc), key=lambda x: x.seconds(problem, device)))


def in_family(family, cc=90, among=lambda operator: True):
    """For convolutions: the best of that family's operators for that card, `among` those that the test wants."""
    return forced(lambda problem, device: next(filter(among, conv_operators(problem, cc, family, every=True))))


@contextmanager
def watched(runs=True):
    """A list that comes to hold each call's problem, device and operator. Unless it `runs`, nothing is launched."""
    seen, best = [], selection.best

    def choose(problem, device):
        seen.append(SimpleNamespace(problem=problem, device=device, operator=best(problem, device)))
        return seen[-1].operator if runs else SimpleNamespace(plan=lambda *_: lambda *_: None)

    with forced(choose):
        yield seen
