"""Forms as the parameters of a test."""

import pytest


def cases(device, forms, problems, *marks):
    place = "gpu" if device.is_gpu else "simulator"
    return (pytest.param(device, form, problems, marks=marks, id=f"{place}-{form}") for form in forms)
