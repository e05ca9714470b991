"""What keeps a function of a few arrays quick: it is planned once for each kind of call, and then looked up."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..operators.plans import Launches
from ..runtime.frameworks import BY_TYPE, Device, Framework, common, wait
from ..runtime.overlap import Argument, Guard

Call = Callable[[Any, list[Any]], None]
"""Takes any array of the call, and the address or number in each slot."""

_MAX_CALLS = 4096
CALLS: dict[Hashable, Any] = {}
"""Every function's plans."""


def remember(key: Hashable, plan: Any) -> Any:
    if len(CALLS) >= _MAX_CALLS:
        CALLS.clear()
    CALLS[key] = plan
    return plan


def forget() -> None:
    """Have every call choose its operator again."""
    CALLS.clear()


def planned(key: list[Any], arrays: Sequence[Any], plan: Callable[..., Any], *arguments: Any) -> tuple[Any, list[int]]:
    """What `plan(*arguments)` gave for this `key` and arrays like these, and the arrays' addresses."""
    addresses = []
    try:
        for x in arrays:
            framework: Any = BY_TYPE[type(x)]
            key += framework.signature(x), (address := framework.address(x)) & 15
            addresses.append(address)
        return CALLS[plan, *key], addresses
    except (AttributeError, KeyError, TypeError, RuntimeError):  # planning says what is wrong, where something is
        pass
    made = plan(*arguments)
    return remember((plan, *key), made), addresses


def described(read: dict[str, Any], written: dict[str, Any]) -> tuple[Framework, Device, dict[str, Argument]]:
    """A call's arrays, by label. They take slots in this order."""
    framework, device = common(arrays := read | written)
    for label, x in arrays.items():
        framework.refuse_gradient(x, label)
        if label in written:
            framework.require_writable(x, label)
    slots = enumerate(arrays.items())
    return framework, device, {label: Argument(label, slot, framework.describe(x, label)) for slot, (label, x) in slots}


def on_current_stream(launches: Launches, guard: Guard, framework: Framework, device: Device, like: Any) -> Call:
    plan, current_stream = launches.plan(framework, device, guard, None), framework.stream_getter(like)

    def run(like: Any, addresses: list[int]) -> None:
        plan(current_stream(), addresses, like)
        if not framework.shares_stream:
            wait(device, current_stream())

    return run
