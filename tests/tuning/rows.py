"""Shapes in a line of text."""

from warpsmith.tuning import shapes


def shape_of(text, operation=None):
    """As "matmul_softmax 8x9x16 bias dtype=f16". The operation may be given apart."""
    operation, sizes, *words = f"{operation or ''} {text}".split()
    cells = dict(zip(shapes.OPERATIONS[operation].sizes(), sizes.split("x"), strict=True), operation=operation)
    return shapes.parse(cells | dict((*word.split("="), "yes")[:2] for word in words))
