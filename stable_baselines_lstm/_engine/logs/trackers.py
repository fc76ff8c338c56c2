"""Weights & Biases and MLflow as outputs of the log."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..extras import require
from ..storage.atomic import atomic_write
from .formats import KVWriter
from .table import STEP_COLUMNS
from .tensorboard import valid_float_value


class _Tracker(KVWriter):
    """It writes to the run that the script has started. If there is none, the first row starts one.

    That run's id is kept in the log's folder, so that a resumed job goes on in it.
    """

    extra: str

    def __init__(self, folder: str | Path, log_suffix: str = "") -> None:
        self._library = require(self.extra, extra=self.extra)
        self._folder = Path(folder)
        self._id_file = self._folder / f"{self.extra}-run{log_suffix}.txt"
        self._is_resumed = False
        self._has_own_run = False
        self._step = 0

    def writekvs(self, kvs: Mapping[Any, object]) -> None:
        numbers = {str(key): float(np.asarray(x).item()) for key, x in kvs.items() if valid_float_value(x)}
        self._step = next((int(numbers[key]) for key in STEP_COLUMNS if key in numbers), self._step + 1)
        if not self._has_run():
            earlier = self._id_file.read_text().strip() if self._is_resumed and self._id_file.exists() else None
            run_id = self._start(earlier)
            self._has_own_run = True
            with atomic_write(self._id_file) as file:
                file.write(run_id.encode())
        self._log(numbers, self._step)

    def close(self) -> None:
        if self._has_own_run:
            self._has_own_run = False
            self._finish()

    def _continue_log(self) -> None:
        self._is_resumed = True

    def _has_run(self) -> bool:
        raise NotImplementedError

    def _start(self, earlier_id: str | None) -> str:
        raise NotImplementedError

    def _log(self, numbers: dict[str, float], step: int) -> None:
        raise NotImplementedError

    def _finish(self) -> None:
        raise NotImplementedError


class WandbOutputFormat(_Tracker):
    """The numbers of each row in Weights & Biases, against "global_step". Its own step may never go back."""

    extra = "wandb"
    _charted_run: object = None

    def _has_run(self) -> bool:
        return self._library.run is not None

    def _start(self, earlier_id: str | None) -> str:
        return str(self._library.init(dir=self._folder, id=earlier_id, resume=earlier_id and "allow").id)

    def _log(self, numbers: dict[str, float], step: int) -> None:
        run = self._library.run
        if run is not self._charted_run:
            self._charted_run = run
            run.define_metric("*", step_metric="global_step")
        run.log({**numbers, "global_step": step})

    def _finish(self) -> None:
        self._library.finish()


class MlflowOutputFormat(_Tracker):
    """The numbers of each row as MLflow's metrics. A character that it refuses in a name becomes "_"."""

    extra = "mlflow"

    def _has_run(self) -> bool:
        return self._library.active_run() is not None

    def _start(self, earlier_id: str | None) -> str:
        return str(self._library.start_run(run_id=earlier_id).info.run_id)

    def _log(self, numbers: dict[str, float], step: int) -> None:
        self._library.log_metrics({re.sub(r"[^\w./ -]", "_", key): x for key, x in numbers.items()}, step=step)

    def _finish(self) -> None:
        self._library.end_run()
