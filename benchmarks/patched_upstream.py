"""Returns of the patched Stable Baselines 2.10.2 on CartPole-v1 without velocities, as a Markdown table.

Run it from the repository's root as `python -m benchmarks.patched_upstream`. It needs micromamba the first time.
"""

import argparse
import tempfile

from tests.patches.library import patched_copy, run_script
from tests.support.upstream import build_upstream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", choices=["PPO1", "TRPO"], default=["PPO1", "TRPO"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--options", default="{}", help="arguments for the algorithm, as JSON")
    arguments = parser.parse_args()

    python = build_upstream()
    print("| Algorithm | Seed | Steps to 300 | Best training return | Final training return | Deterministic return |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        library = patched_copy(python, folder)
        for algorithm in arguments.algorithms:
            for seed in arguments.seeds:
                run = run_script(
                    python, library, "cartpole.py", algorithm, seed, arguments.steps, arguments.options, timeout=None
                )
                steps = "never" if run["steps_to_300"] is None else f"{run['steps_to_300']:,}"
                returns = [
                    f"{run[kind + '_return']:.0f}" for kind in ("best_training", "final_training", "deterministic")
                ]
                print(f"| {algorithm} | {seed} | {steps} | {' | '.join(returns)} |", flush=True)


if __name__ == "__main__":
    main()
