"""Values that change as training goes on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

from .._engine import checks

__all__ = [
    "SCHEDULES",
    "ConstantSchedule",
    "LinearSchedule",
    "PiecewiseSchedule",
    "PolynomialDecay",
    "Schedule",
    "Scheduler",
    "constant",
    "constfn",
    "double_linear_con",
    "double_middle_drop",
    "get_schedule_fn",
    "linear_interpolation",
    "linear_schedule",
    "middle_drop",
]


Schedulable = float | Callable[[float], float]  # a number, or a function of the remaining share of training


class Schedule:
    """A value as a function of the step count."""

    def value(self, step: float) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define value(step)")


class ConstantSchedule(Schedule):
    """The same value at every step."""

    def __init__(self, value: float) -> None:
        self._value = value

    def value(self, step: float) -> float:
        return self._value


def linear_interpolation(left: float, right: float, alpha: float) -> float:
    """The point a fraction `alpha` of the way from `left` to `right`."""
    return left + (right - left) * alpha


class PiecewiseSchedule(Schedule):
    """Interpolates between `(step, value)` endpoints. Before the first and from the last on, it is `outside_value`."""

    def __init__(
        self,
        endpoints: Sequence[tuple[float, float]],
        interpolation: Callable[[float, float, float], float] = linear_interpolation,
        outside_value: float | None = None,
    ) -> None:
        self._steps = [step for step, _ in endpoints]
        if self._steps != sorted(self._steps):
            raise ValueError(f"the endpoints' steps are {self._steps}; list them in increasing order")
        self._pieces = list(pairwise(endpoints))
        self._interpolation = interpolation
        self._outside_value = outside_value

    def value(self, step: float) -> float:
        for (start, first), (stop, last) in self._pieces:
            if start <= step < stop:
                return self._interpolation(first, last, (step - start) / (stop - start))
        if self._outside_value is None:
            raise ValueError(f"step {step} lies in no piece between the endpoints {self._steps}; pass outside_value")
        return self._outside_value


class LinearSchedule(Schedule):
    """Goes from `initial_p` to `final_p` in `schedule_timesteps` steps, and stays there."""

    def __init__(self, schedule_timesteps: float, final_p: float, initial_p: float = 1.0) -> None:
        self.schedule_timesteps = schedule_timesteps
        self.final_p = final_p
        self.initial_p = initial_p

    def value(self, step: float) -> float:
        return linear_interpolation(self.initial_p, self.final_p, min(1.0, step / self.schedule_timesteps))


@dataclass(frozen=True)
class PolynomialDecay:
    """final + (initial - final)·remaining^power, where `remaining` falls from 1 to 0 over a call of `learn`.

    It serves as a learning rate, a clip range or an entropy coefficient, and is saved with a model without a pickle.
    """

    initial: float
    final: float = 0.0
    power: float = 1.0

    def __post_init__(self) -> None:
        checks.number("the initial value of a PolynomialDecay", self.initial, -float("inf"))
        checks.number("the final value of a PolynomialDecay", self.final, -float("inf"))
        checks.number("the power of a PolynomialDecay", self.power, above=True)

    def __call__(self, remaining: float) -> float:
        return self.final + (self.initial - self.final) * min(max(remaining, 0.0), 1.0) ** self.power


class _Constant(float):
    """Unlike a closure, it is saved with a model as its number, and still serves as that number."""

    def __call__(self, _progress: float) -> float:
        return float(self)


def constfn(val: float) -> Callable[[float], float]:
    """A function that returns `val` whatever the progress."""
    return _Constant(val) if isinstance(val, Real) else lambda _: val


def get_schedule_fn(value_schedule: Any) -> Callable[[float], float]:
    """A number as a constant function of the progress; a function as it is."""
    if callable(value_schedule):
        return value_schedule
    if isinstance(value_schedule, Real):
        return constfn(float(value_schedule))
    raise TypeError(f"a schedule is a number or a function of the remaining progress, not {value_schedule!r}")


# The factors below are functions of the fraction of training that is done, from 0 to 1.


def constant(_: float) -> float:
    """Always 1."""
    return 1.0


def linear_schedule(progress: float) -> float:
    """From 1 down to 0."""
    return 1 - progress


def middle_drop(progress: float) -> float:
    """Linear for the first quarter, then 0.075."""
    return 1 - progress if progress <= 0.25 else 0.075


def double_linear_con(progress: float) -> float:
    """Falls twice as fast as the linear schedule, to a floor of 0.125."""
    return max(1 - 2 * progress, 0.125)


def double_middle_drop(progress: float) -> float:
    """As `middle_drop`, but 0.125 in the last quarter."""
    return middle_drop(progress) if progress <= 0.75 else 0.125


SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": constant,
    "linear": linear_schedule,
    "middle_drop": middle_drop,
    "double_linear_con": double_linear_con,
    "double_middle_drop": double_middle_drop,
}


class Scheduler:
    """`initial_value` times one of the named `SCHEDULES`, spread over `n_values` steps."""

    def __init__(self, initial_value: float, n_values: float, schedule: str) -> None:
        if schedule not in SCHEDULES:
            raise ValueError(f"there is no schedule {schedule!r}; choose from {', '.join(SCHEDULES)}")
        self.schedule = SCHEDULES[schedule]
        self.initial_value = initial_value
        self.nvalues = n_values
        self.step = 0.0

    def value(self) -> float:
        """The value at the current step. Each call moves one step on."""
        self.step += 1
        return self.value_steps(self.step - 1)

    def value_steps(self, steps: float) -> float:
        """The value after `steps` steps."""
        return self.schedule(steps / self.nvalues) * self.initial_value
