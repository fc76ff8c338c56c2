import io

import numpy as np
import pytest
from gymnasium import spaces

from stable_baselines_lstm._engine.storage.archive import read_archive, write_archive
from stable_baselines_lstm._engine.storage.errors import UnreadableFileError
from stable_baselines_lstm._engine.storage.spaces import space_from_tree, space_to_tree


def round_trip(space):
    file = io.BytesIO()
    write_archive(file, "space", space_to_tree(space))
    return space_from_tree(read_archive(file, "space"))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.array([-np.inf, 0.1]), np.array([3.0, np.inf]), dtype=np.float64),
        spaces.Box(0, 255, (4, 5, 3), np.uint8),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(-1, 1, ()),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32, start=[[1, 0], [-2, 7]]),
        spaces.MultiBinary(3),
        spaces.MultiBinary((2, 3)),
        spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.Dict([("y", spaces.MultiBinary(1))])]))]),
    ],
    ids=repr,
)
def test_a_space_comes_back_the_same(space):
    found = round_trip(space)
    # Equality alone ignores the order of a Dict's keys.
    assert (found, repr(found), found.dtype) == (space, repr(space), space.dtype)


def test_an_integer_box_stays_unbounded():
    found = round_trip(spaces.Box(0, np.inf, (2,), np.int32))
    assert found.is_bounded("below") and not found.is_bounded("above")


def test_an_unsupported_space_is_named():
    with pytest.raises(TypeError, match=r"Text\(.*expected a Box"):
        space_to_tree(spaces.Tuple([spaces.Text(3)]))


@pytest.mark.parametrize(
    "tree",
    [None, {"type": "Graph"}, {"type": "Box", "low": np.ones(2), "high": np.zeros(2)}, {"type": "MultiBinary", "n": 0}],
)
def test_a_damaged_space_is_refused(tree):
    with pytest.raises(UnreadableFileError, match="space is damaged"):
        space_from_tree(tree)
