"""Run a tutorial in full, with other seeds in place of the model's 0.

usage: tutorials.py docs/tutorial-self-play.md [SEED ...]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

script = "\n".join(re.findall(r"^```python\n(.*?)^```", Path(sys.argv[1]).read_text(), re.MULTILINE | re.DOTALL))
for seed in sys.argv[2:] or "012":
    print(f"seed {seed}", flush=True)
    seeded = re.sub(r"(?m)^(\w+ = .*)seed=0", rf"\1seed={seed}", script).replace("progress_bar=True", "")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", seeded], cwd=folder, check=True)
