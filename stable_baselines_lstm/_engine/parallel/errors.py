"""Errors that every rank raises together, so that none is left waiting and a script may catch them."""


class SharedError(BaseException):
    """Marks an error as raised on all ranks at the same point."""


class RankMismatchError(SharedError, RuntimeError):
    """The ranks of a job do not agree on what they are training."""


class NonFiniteError(SharedError, FloatingPointError, ValueError):
    """A NaN or an infinity reached training. The model is as it was when the iteration started."""


class CheckpointError(SharedError, ValueError):
    """A checkpoint folder cannot be used."""


class Interrupted(SharedError, KeyboardInterrupt):
    """Ctrl-C, once all ranks have left their rollout."""


class Terminated(SharedError, SystemExit):
    """SIGTERM, once the checkpoint is written."""


class StallError(TimeoutError):
    """An environment has not answered in time. Unlike the others, it is raised on that environment's rank alone."""
