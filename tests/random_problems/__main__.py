"""Check one random problem, or many."""

from argparse import ArgumentParser

from tests.random_problems.running import check
from tests.support import Gpu, Host

parser = ArgumentParser(prog="python -m tests.random_problems", description=__doc__)
parser.add_argument("form", type=int)
parser.add_argument("problem", type=int)
parser.add_argument("--forms", type=int, default=1, help="go on to this many forms")
parser.add_argument("--gpu", action="store_true", help="run on the GPU, with its sizes")
parser.add_argument("--large", action="store_true", help="take the GPU's sizes in the simulator")
parser.add_argument("--cc", type=int, default=90, help="the card that the simulator stands for")
asked = parser.parse_args()
for form in range(asked.form, asked.form + asked.forms):
    check(Gpu() if asked.gpu else Host(), form, asked.problem, asked.gpu or asked.large, asked.cc)
print(f"{asked.forms} checked")
