"""What a caller may ask about how a product is computed."""

from dataclasses import dataclass

from ..dtypes import is_number
from .arguments import PerformanceControls, RuntimeArguments


@dataclass(frozen=True)
class GemmControls(PerformanceControls):
    """For `GemmArguments(performance=...)`. `matmul` takes the same as keywords."""

    precision: str | None = None
    """How to multiply, where the operands' type leaves a choice."""
    batch_invariant: bool = False
    """A row's result must not depend on which other rows there are."""
    max_sms: int | None = None

    def __post_init__(self) -> None:
        if not (self.precision is None or isinstance(self.precision, str)):
            raise TypeError(f'`precision` must be a name, such as "tf32", not {self.precision!r}')
        if self.batch_invariant not in (True, False):
            raise TypeError(f"`batch_invariant` must be True or False, not {self.batch_invariant!r}")
        if self.max_sms is not None and not (is_number(self.max_sms) and self.max_sms >= 1 and self.max_sms % 1 == 0):
            raise ValueError(f"`max_sms` must be a positive int, or None for them all, not {self.max_sms!r}")
        object.__setattr__(self, "max_sms", self.max_sms and int(self.max_sms))


def controls_of(args: RuntimeArguments) -> GemmControls:
    return args.performance if isinstance(args.performance, GemmControls) else GemmControls()
