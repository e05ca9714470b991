"""A small structured IR: typed values, instructions, loops, branches and roles, each with its Python line."""

from .kernel import Buffer, Kernel, TensorArgument, TensorMap, TensorMapFields, Walk, evaluate
from .messages import Field, Message
from .operations import Address, Atom, Elementwise, Immediate, InOut, Operand, Registers
from .statements import (
    Assign,
    Block,
    Branch,
    Call,
    Compute,
    Declare,
    Frame,
    Join,
    Location,
    Loop,
    Role,
    Statement,
    Take,
    While,
    walk,
)
from .values import Constant, Value, Variable

__all__ = [
    "Address", "Assign", "Atom", "Block", "Branch", "Buffer", "Call", "Compute", "Constant", "Declare", "Elementwise",
    "Field", "Frame", "Immediate", "InOut", "Join", "Kernel", "Location", "Loop", "Message", "Operand", "Registers",
    "Role", "Statement", "Take", "TensorArgument", "TensorMap", "TensorMapFields", "Value", "Variable", "Walk",
    "While", "evaluate", "walk",
]  # fmt: skip
