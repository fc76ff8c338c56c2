"""Saving, loading, copying and exporting a model."""

import copy
import itertools
import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from .. import _saved_code
from .._compat import upstream_settings
from .._engine import checks
from .._engine.learning.state import TrainState
from .._engine.network.bound import BoundNetwork, inputs_of
from .._engine.rollout.gym_compat import convert_space, layers
from .._engine.storage.archive import write_archive
from .._engine.storage.errors import UnreadableFileError
from .._engine.storage.reading import PathOrFile
from .._engine.storage.spaces import space_to_tree
from .._engine.training import model_files
from .._engine.training.model_files import SPACES, Saved, blaming
from .._engine.training.randomness import Purpose, stream
from .._version import __version__
from ..common.vec_env.vec_normalize import VecNormalize
from . import policy_check
from .built_model import BuiltModel
from .reading import read_model
from .transfer import NORMALIZERS

_loads = itertools.count()


class _Loader:
    """A class method that notices when it is called on an instance, which it leaves as it was."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._method = classmethod(function)

    def __get__(self, instance: Any, owner: type) -> Callable[..., Any]:
        load = self._method.__get__(None, owner)

        def load_on_instance(*args: Any, **kwargs: Any) -> Any:
            warnings.warn(
                f"load returns a new model, and leaves this one as it is; write model = {owner.__name__}.load(path), "
                "or model.load_parameters(path)",
                stacklevel=2,
            )
            return load(*args, **kwargs)

        return load if instance is None else load_on_instance


class StoredModel(BuiltModel):
    def save(self, save_path: PathOrFile, cloudpickle: bool = False) -> None:
        """Write the model, atomically. A path with no suffix gets ".zip", or ".pkl" with `cloudpickle`.

        The format is the same either way.
        """
        self._check_network()
        if isinstance(save_path, str | os.PathLike) and not os.path.splitext(save_path)[1]:
            save_path = os.fspath(save_path) + (".pkl" if cloudpickle else ".zip")
        write_archive(save_path, model_files.KIND, self._file_of(self._workspace.state) | self._attachments())

    @_Loader
    def load(
        cls: Any,
        load_path: PathOrFile,
        env: Any = None,
        custom_objects: Mapping[str, Any] | None = None,
        *,
        allow_pickle: bool = False,
        **kwargs: Any,
    ) -> Any:
        """A new model from a file of ours or of Stable Baselines 2.

        It touches neither the environment nor a global random generator: scripts load opponents inside `reset`.

        Args:
            env: Needed only to train further.
            custom_objects: Values, by name, to use in place of those in the file.
            allow_pickle: Run the pickles of a user's own classes and functions in one of our files. Only for files
                that you trust. The pickled code in upstream's files never runs.
            kwargs: Constructor arguments to change, `policy` among them.
        """
        if not isinstance(code := custom_objects or {}, Mapping):
            raise TypeError(f"custom_objects is {code!r}; expected a dict, such as dict(learning_rate=1e-4)")
        saved = read_model(load_path)
        known = [
            *(name for name in cls._argument_names() if name not in ("env", "_init_setup_model")),
            *SPACES,
            "n_envs",
        ]
        for name in kwargs.keys() - set(known):
            raise checks.unknown(f"argument of {cls._name}.load", name, known)
        given = {name: code[name] for name in code if name in known} | kwargs
        model = cls._rebuilt(saved, given, code, allow_pickle)
        model._compare_with(saved, given)
        for missing in _saved_code.missing_in(model._saved_settings()):
            warnings.warn(f"{missing.advice}. Until then the model can act, but not learn", stacklevel=2)
        if "peers" in known and "peers" not in given and saved.tree.get("peers"):
            # What was given stands in for a peer's code, but leaves its other settings alone.
            peers = [model_files.from_tree(tree, f"a peer in {saved.name}") for tree in saved.tree["peers"]]
            model.peers = [cls._rebuilt(peer, {}, {**code, **kwargs}, allow_pickle) for peer in peers]
        model.set_env(env)
        return model

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        action_masks: bool | None = None,
        probabilities: bool = False,
        value: bool = False,
        normalize: bool = True,
    ) -> Path:
        """Write one deterministic step, (observation, state, episode start) → (action, state), for another runtime.

        Args:
            format: "saved_model", "tflite" or "onnx"; by default what the suffix says.
            action_masks: Give the step an input for action masks. By default it has one if masks limited the training
                and the observation has no "action_mask". False says that all actions will be legal.
            probabilities: Also give each action's probability; for a Box, the mean and the standard deviation.
            value: Also give the critic's value. The step then takes the entries that only the critic sees, too.
            normalize: Take raw observations, and apply the VecNormalize that the model was trained with.
        """
        from .._engine.export import export

        options = {
            "action_masks": action_masks,
            "probabilities": probabilities,
            "value": value,
            "normalize": normalize,
        }
        return export(self._bound, path, format=format, **options)

    def __reduce__(self) -> Any:
        """Through cloudpickle, for the sake of lambdas. An environment that cannot be pickled is left out."""
        own = {**vars(self), "_workspace": replace(self._workspace, collector=None)}
        peers = {name: own.pop(name) for name in ("peers",) if name in own}  # which may refer back to this model
        try:
            return _unpickled, (cloudpickle.dumps((type(self), own, _normalizers(self.env))),), peers
        except Exception as error:
            reduced = self._without_environment().__reduce__() if self.env is not None or self.comm else None
            if reduced is None:
                raise
            warnings.warn(f"the copy has no environment or comm, which cannot be pickled ({error})", stacklevel=2)
            return reduced

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = memo[id(self)] = object.__new__(type(self))
        return _filled(twin, *copy.deepcopy((vars(self), _normalizers(self.env)), memo))

    def _without_environment(self) -> Any:
        bare = {"_env": None, "_batch": None, "comm": None, "_workspace": self._workspace.without_environment()}
        return _filled(object.__new__(type(self)), vars(self) | bare, [])

    def _attachments(self) -> dict[str, Any]:
        """What `save` writes beside the model's tree."""
        return {}

    def _file_of(self, state: TrainState, with_peers: bool = True) -> dict[str, Any]:
        """The model's tree, as it is in `state`."""
        network = self._bound.network
        bound = BoundNetwork(network, state.parameters)
        peers: Any = getattr(self, "peers", ()) if with_peers else ()  # theirs are left out, since peers may be mutual
        settings = self._saved_settings()
        del settings["tensorboard_log"]  # as upstream: a file does not choose where the next run writes
        return {
            "algorithm": self._name,
            "library_version": __version__,
            **{name: space_to_tree(getattr(self, name)) for name in SPACES},
            "n_envs": self.n_envs,
            "settings": {"policy": _saved_code.encode(self.policy, "policy")}
            | {name: _saved_code.encode(value, name, is_schedule=True) for name, value in settings.items()},
            "defaulted": sorted(self._defaulted),
            "parameters": {entry.name: bound.weights[entry.name] for entry in network.layout.entries},
            "network": policy_check.evidence(bound),
            "training": {name: getattr(state, name) for name in ("num_timesteps", "iterations", "buffers")},
            "inputs": inputs_of(self._bound),
            "peers": [
                peer._file_of(peer._workspace.state, with_peers=False) for peer in peers or () if peer is not self
            ],
        }

    @classmethod
    def _rebuilt(cls: Any, saved: Saved, given: dict[str, Any], code: Mapping[str, Any], allow_pickle: bool) -> Any:
        """`given` replaces saved settings, and `code` only those parts of them that are a user's own code."""
        if saved.algorithm != cls._name and {saved.algorithm, cls._name} & set(upstream_settings.OFF_POLICY):
            kind = saved.algorithm or "A2C"
            raise UnreadableFileError(f"cannot load {saved.name}: {cls._name} has other networks; use {kind}.load")
        names = {"policy", *cls._setting_names()} - {"tensorboard_log", *given}
        with blaming(saved.name):
            wanted = {name: node for name, node in saved.settings.items() if name in names}
            arguments = _saved_code.decode(wanted, "", code, allow_pickle and bool(saved.tree))
        arguments |= {name: saved.settings.get(name) for name in (*SPACES, "n_envs")} | given
        if not saved.tree:
            options = {name: code[name] for name in ("act_fun", "cnn_extractor") if name in code}
            options |= arguments.get("policy_kwargs") or {}
            upstream_settings.check_activation(saved.settings, arguments["policy"], options)
            arguments |= upstream_settings.stand_in_policy(
                arguments["policy"], options, saved.parameters, saved.algorithm
            )
        _saved_code.refuse_missing([arguments["policy"], arguments.get("policy_kwargs")])
        # Only these three, as upstream: a subclass's constructor may know no others.
        model = cls(policy=arguments.pop("policy"), env=None, _init_setup_model=False)
        arguments |= {name: convert_space(arguments[name]) for name in SPACES}
        model._configure(arguments | {"n_envs": checks.count("n_envs", arguments["n_envs"] or 1)})
        with blaming(saved.name):
            model._defaulted |= set(saved.tree.get("defaulted", ())) & NORMALIZERS.keys() - given.keys()
        model._build(saved.parameters, saved.inputs["format_2_inputs"])
        try:
            model._take_parameters(saved.parameters, exact_match=True, is_whole=True, options=model._options)
        except ValueError as error:
            raise UnreadableFileError(f"cannot load {saved.name}: {error}") from None
        # Read from a copy, so that `set_global_seeds` makes a loaded model repeatable and the generator stays as it is.
        seed = copy.copy(np.random.get_bit_generator()).random_raw() if model.seed is None else model.seed  # type: ignore[attr-defined, unused-ignore]
        # An opponent that is loaded for each episode must not make the same "random" choices in each.
        model.policy_pi.draw_from(
            partial(stream, int(seed), Purpose.PREDICTIONS, model.rank, 0 if "seed" in given else next(_loads))
        )
        model._workspace.state.seed = None if model.seed is None else int(model.seed)
        with blaming(saved.name):
            model._bound.transform.load_state_dict(saved.inputs)
            if saved.tree:
                model._restore_training(saved)
        return model

    def _restore_training(self, saved: Saved) -> None:
        training = saved.tree["training"]
        state = self._workspace.state
        buffers = training["buffers"] if saved.algorithm == self._name else {}
        state.assign(
            replace(state, num_timesteps=training["num_timesteps"], iterations=training["iterations"], buffers=buffers)
        )

    def _compare_with(self, saved: Saved, given: dict[str, Any]) -> None:
        """Refuse a policy that does not act as the saved one did. An older file only names its policy."""
        recorded = saved.tree.get("network")
        if (
            recorded is None
            and given.keys() & {"policy", "policy_kwargs"}
            and isinstance(saved.settings["policy"], str)
        ):
            with warnings.catch_warnings(), suppress(ValueError, NotImplementedError):
                warnings.simplefilter("ignore")
                recorded = policy_check.evidence(self._rebuilt(saved, {}, {}, allow_pickle=False)._bound)
        with blaming(saved.name):
            difference = recorded is not None and policy_check.difference(recorded, self._bound)
        if difference:
            raise UnreadableFileError(
                f"{saved.name} {difference}, so it would act differently. Give load the policy that it was saved "
                "with; to put its weights into another, make that model and call load_parameters"
            )


def _normalizers(env: Any) -> list[tuple[VecNormalize, dict[str, Any]]]:
    """With all their attributes. Their own pickles leave the environments out, as upstream's do."""
    return [(layer, vars(layer)) for layer in layers(env) if isinstance(layer, VecNormalize)]


def _filled(model: Any, own: dict[str, Any], normalizers: list[tuple[VecNormalize, dict[str, Any]]]) -> Any:
    for part, attributes in [(model, own), *normalizers]:
        vars(part).update(attributes)
    return model


def _unpickled(pickled: bytes) -> Any:
    kind, *parts = cloudpickle.loads(pickled)
    return _filled(object.__new__(kind), *parts)
