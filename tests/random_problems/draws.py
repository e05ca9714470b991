"""The chance in a problem. Its form decides which kernels it needs, and many problems share one."""

import random

import numpy as np

_GRAINS = [None, 1, 1, 1, 1, 2, 2, 4, 8, 8, 8, *[16] * 7, 64, 128]
"""What a size is a multiple of. None stands for the least size that there is."""


def _rounded(size, grain):
    """To a multiple of `grain`, which below 16 is an odd one."""
    return -(-size // grain) * grain if grain >= 16 else max(size // grain | 1, 3) * grain


class Draw:
    """`of_form`, `pick` and `chance` depend on the form and a name alone. The rest is the problem's own.

    A tidy form has packed row-major arrays whose sizes are multiples of 16, as most callers do.
    """

    def __init__(self, form, problem, is_large, turn):
        """`turn` counts the earlier forms of the same operation."""
        self.form, self.is_large, self.turn, self.notes = form, is_large, turn, {}
        self.random = np.random.default_rng([form, problem])
        self.trait = None
        """If an operation sets it, lots are drawn among the operators that have it in their names."""
        self.is_tidy = self.chance("tidy", 0.15)
        self.stretch = self.vary(["usual"] * 27 + ["deep"] * 2 + ["wide"]) if is_large else "small"

    def of_form(self, name):
        return random.Random(f"{self.form} {name}")

    def pick(self, name, options):
        self.notes[name] = choice = self.of_form(name).choice(list(options))
        return choice

    def chance(self, name, probability):
        if holds := self.of_form(f"whether {name}").random() < probability:
            self.notes[name] = True
        return holds

    def vary(self, options):
        return options[self.random.integers(len(options))]

    def between(self, least, most):
        return int(self.random.integers(least, most + 1))

    def size(self, name, most, unit=1, may_be_empty=True, batches=1):
        """Up to `most` in the simulator. Kernels tell sizes apart by their powers of two, so the form has that."""
        least, grain = 1, 16 if self.is_tidy else self.of_form(name).choice(_GRAINS)
        if self.stretch == "wide" and name != "k":
            least, most = (int(most * times / batches**0.5) for times in (12, 20))
        elif self.stretch == "deep" and name == "k":
            least, most = 8 * most, 16 * most
        elif self.random.random() < 0.25:
            most = 40
        elif self.is_large:
            most = int(most * 4 / max(batches / 4, 1) ** 0.5)
        size = _rounded(self.between(least, most), max(grain, unit)) if grain else unit
        self.notes[name] = size = 0 if may_be_empty and self.random.random() < 0.015 else size
        return size

    def integers(self, shape, dtype):
        return self.random.integers(-3, 4, shape, np.int8).astype(dtype)

    def __str__(self):
        return "\n".join(f"  {name}: {note}" for name, note in self.notes.items())
