"""The files that build a library as a PyTorch extension, with an operator for each function."""

from collections.abc import Sequence

from .expressions import block, braced, call, string
from .functions import Function
from .interfaces import ArrayField
from .templates import template

_TYPES = {
    "bool": "Bool", "i8": "Char", "i16": "Short", "i32": "Int", "i64": "Long", "u8": "Byte", "u16": "UInt16",
    "u32": "UInt32", "u64": "UInt64", "f16": "Half", "bf16": "BFloat16", "f32": "Float", "f64": "Double",
}  # fmt: skip


def is_bound(function: Function) -> bool:
    """Sizes are read from the tensors' shapes, which a quantised operand's do not give."""
    return all(x.type_name in _TYPES and (x.use == "table" or not x.note) for x in function.interface.arrays)


def files(functions: Sequence[Function], prefix: str) -> dict[str, str]:
    functions = list(filter(is_bound, functions))
    schemas = [f"library.def({string(_schema(function))});" for function in functions]
    kernels = [f'library.impl("{function.name}", {function.name});' for function in functions]
    registrations = (
        block(f"TORCH_LIBRARY({prefix}, library)", schemas),
        block(f"TORCH_LIBRARY_IMPL({prefix}, CompositeExplicitAutograd, library)", kernels),
    )
    gaps = {"functions": "\n\n".join(map(_definition, functions)), "registrations": "\n\n".join(registrations)}
    return {"setup.py": template("setup.py.in", prefix), "src/torch_binding.cpp": template("torch.cpp", prefix, **gaps)}


def _split(function: Function) -> tuple[list[ArrayField], list[ArrayField]]:
    """The arrays that a caller passes, and those that are returned."""
    arrays = function.interface.arrays
    return [x for x in arrays if x.use != "output"], [x for x in arrays if x.use == "output"]


def _unseen(function: Function) -> list[str]:
    """The sizes that no tensor of the caller's shows, such as those of a convolution's input in its gradient."""
    seen = {extent for x in _split(function)[0] for extent in x.extents.values()}
    return [size for size in function.interface.sizes if f"p.{size}" not in seen]


def _schema(function: Function) -> str:
    given, made = _split(function)
    arguments = [f"Tensor{f'(r{x.slot}!)' * x.is_written} {x.name}" for x in given]
    arguments += (f"float {name}" for name in function.interface.numbers.values())
    arguments += (f"int {name}" for name in _unseen(function))
    results = "Tensor" if len(made) == 1 else f"({', '.join(['Tensor'] * len(made))})"
    return f"{function.name}({', '.join(arguments)}) -> {results}"


def _definition(function: Function) -> str:
    (given, made), numbers, symbol = _split(function), function.interface.numbers.values(), function.symbol

    unseen, sizes = _unseen(function), {f"p.{size}" for size in function.interface.sizes}
    extents = dict.fromkeys(extent for x in (*given, *made) for extent in x.extents.values())
    implied = {extent: f"implied[{i}]" for i, extent in enumerate(x for x in extents if x not in sizes)}

    def layout(array: ArrayField) -> list[str]:
        strides = {axis: f"&p.{field}" for axis, field in array.strides.items()} | {"": "nullptr"}
        axes = (
            [string(axis or extent.removeprefix("p.")), f"&{implied.get(extent, extent)}", strides[axis]]
            for axis, extent in array.extents.items()
        )
        return [f"at::k{_TYPES[array.type_name]}", braced(map(braced, axes))]

    body = [f"{symbol}_arguments p = {{}};", f"Call call({given[0].name});"]
    body += [f"int64_t implied[{len(implied)}] = {{}};"] * bool(implied)
    body += (f"call.imply(&p.{name}, {name});" for name in unseen)
    body += (f"call.imply(&{local}, {extent});" for extent, local in implied.items() if extent.isdigit())
    body += (call(f"p.{x.name} = call.take", [f'"{x.name}"', x.name, *layout(x)], ";") for x in given)
    body += (f"call.imply(&{local}, {extent});" for extent, local in implied.items() if not extent.isdigit())
    body += (f"p.{name} = {name};" for name in numbers)
    for x in made:
        last = ["true", " || ".join(f"has_channels_last({each.name})" for each in given[:2])] * x.is_image
        body.append(call(f"const at::Tensor {x.name} = call.make", [*layout(x), *last], ";"))
        body.append(f"p.{x.name} = {x.name}.data_ptr();")
    body.append(f"call.run({symbol}_workspace_size, {symbol}, p);")
    body.append(f"return {made[0].name if len(made) == 1 else braced(x.name for x in made)};")
    result = "at::Tensor" if len(made) == 1 else f"std::tuple<{', '.join(['at::Tensor'] * len(made))}>"
    parameters = [*(f"const at::Tensor& {x.name}" for x in given), *(f"double {name}" for name in numbers)]
    parameters += (f"int64_t {name}" for name in unseen)
    return block(call(f"{result} {function.name}", parameters), body)
