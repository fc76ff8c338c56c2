import io
import zipfile
from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).parents[1] / "data" / "reference"


def assert_same(found, expected):
    """Equal in type, order and every bit."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(expected, float):
        assert repr(found) == repr(expected)
    else:
        assert found == expected


def zip_of(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file


def members_of(source):
    with zipfile.ZipFile(source) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def damaged(content, count, seed):
    """Copies that were cut short, or had a few bytes changed, dropped or added; half of them near an end."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        near_end = int(random.integers(-400, 400)) % len(content)
        at = near_end if random.random() < 0.5 else int(random.integers(len(content)))
        noise = random.bytes(int(random.integers(1, 5)))
        flipped = bytes([content[at] ^ (1 << int(random.integers(8)))])
        yield [
            content[:at],
            content[:at] + flipped + content[at + 1 :],
            content[:at] + noise + content[at + len(noise) :],
            content[:at] + noise + content[at:],
            content[:at] + content[at + len(noise) :],
        ][random.integers(5)]
