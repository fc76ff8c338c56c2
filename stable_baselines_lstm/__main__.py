"""`python -m stable_baselines_lstm` is `sb-lstm`."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
