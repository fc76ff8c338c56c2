"""Values that change as training goes on."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from numbers import Real

from .._engine.config.schedules import (
    SCHEDULES,
    PolynomialDecay,
    _Constant,
    constant,
    double_linear_con,
    double_middle_drop,
    linear_schedule,
    middle_drop,
)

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


def constfn(val: float) -> Callable[[float], float]:
    """A function that returns `val` whatever the progress."""
    return _Constant(val) if isinstance(val, Real) else lambda _: val


def get_schedule_fn(value_schedule: float | Callable[[float], float]) -> Callable[[float], float]:
    """A number as a constant function of the progress; a function as it is."""
    if callable(value_schedule):
        return value_schedule
    if isinstance(value_schedule, Real):
        return constfn(float(value_schedule))
    raise TypeError(f"a schedule is a number or a function of the remaining progress, not {value_schedule!r}")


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
