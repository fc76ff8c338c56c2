"""Limits on a file, far above any real model's needs. `docs/file-formats.md` states them."""

from .errors import ContentError

MAX_BYTES = 4 * 2**30
MAX_JSON_BYTES = 16 * 2**20
MAX_MEMBERS = 20_000
MAX_DEPTH = 64
MAX_PICKLE_STEPS = 1_000_000

# Recordings of an expert are larger than models.
MAX_RECORDING_BYTES = 64 * 2**30
MAX_RECORDING_PICKLE_STEPS = 50_000_000


def check_limit(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise ContentError(f"its {what} reaches {amount:,}, beyond the limit of {limit:,}")
