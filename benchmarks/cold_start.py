"""Seconds from launching Python to a saved LSTM model's first action, and for `sb-lstm --help`."""

import statistics
import subprocess
import sys
import tempfile
import time

from stable_baselines_lstm import PPO1

PLAY = """
import sys
from stable_baselines_lstm import PPO1
PPO1.load(sys.argv[1]).actor()([0.0, 0.0])
assert "tensorflow" not in sys.modules
"""


def seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main():
    with tempfile.NamedTemporaryFile(suffix=".zip") as file:
        PPO1("MlpLstmPolicy", "CartPoleNoVelocity-v1").save(file.name)
        for name, arguments in {
            "play": ("-c", PLAY, file.name),
            "help": ("-m", "stable_baselines_lstm", "--help"),
        }.items():
            times = [seconds(*arguments) for _ in range(7)]
            print(f"{name}: {statistics.median(times):.2f} s ({min(times):.2f}–{max(times):.2f})")


if __name__ == "__main__":
    main()
