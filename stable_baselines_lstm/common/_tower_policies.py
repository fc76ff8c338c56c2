"""What the policies of DQN, SAC, TD3 and DDPG share."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar

from gymnasium import Space, spaces

from .._engine import checks
from .._engine.aliases import Arguments
from .._engine.network.architecture import Architecture, Dense, NetworkOptions, checked_widths
from .._engine.network.distributions import Exploration
from .._engine.network.encoders import OBSERVATION_CLIP
from .._engine.network.entities import MAX_ENTITIES
from .._engine.network.leaves import GOAL_KEYS, is_goal_space
from .._engine.network.towers import Tower, TowerArchitecture, TowerNetwork
from .._engine.parameters import Role
from .._engine.unsupported import POLICY_ADVICE, UnsupportedAttribute
from ..memory._choice import stack_of
from .policies import Activation, ActorCriticPolicy, CnnExtractor, FeaturesExtractor, nature_cnn, register_policy

_GRAPH_BUILDERS = ("make_actor", "make_critic", "make_critics")  # upstream's

_NAMED = {
    "MlpPolicy": ("mlp", False),
    "LnMlpPolicy": ("mlp", True),
    "CnnPolicy": ("cnn", False),
    "LnCnnPolicy": ("cnn", True),
    "MlpLstmPolicy": ("mlp", False),
    "CnnLstmPolicy": ("cnn", False),
}


class TowerPolicy(ActorCriticPolicy):
    """An encoder, perhaps a memory, and dense towers. An actor and its critics share nothing.

    Arguments that are not listed here are `common.policies.LstmPolicy`'s. Only a recurrent policy takes `n_lstm` (64),
    `memory`, `previous_action` (True) and `previous_reward`.

    Args:
        layers: The widths of each tower's layers; [64, 64] by default.
        layer_norm: Normalise each of those layers.
    """

    ac_space: Any
    _actions: ClassVar[str]
    _preset: ClassVar[tuple[str, bool]] = ("auto", False)

    make_actor, make_critic, make_critics = (UnsupportedAttribute(name, POLICY_ADVICE) for name in _GRAPH_BUILDERS)

    def __init__(
        self,
        sess: None,
        ob_space: Space,
        ac_space: Space,
        n_env: int = 1,
        n_steps: int = 1,
        n_batch: int | None = None,
        reuse: bool = False,
        layers: Sequence[int] | None = None,
        cnn_extractor: CnnExtractor = nature_cnn,
        feature_extraction: str | None = None,
        *,
        layer_norm: bool | None = None,
        act_fun: Activation = "relu",
        features_extractor: FeaturesExtractor | None = None,
        ignore_keys: Sequence[str] = (),
        critic_only: Sequence[str] = (),
        observation_clip: float = OBSERVATION_CLIP,
        max_entities: int = MAX_ENTITIES,
        obs_phs: None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(sess, ob_space, ac_space, n_env, n_steps, n_batch, reuse, obs_phs=obs_phs)
        for name in _GRAPH_BUILDERS:
            if not isinstance(getattr(type(self), name), UnsupportedAttribute):
                raise NotImplementedError(f"{type(self).__name__} defines {name}, but {POLICY_ADVICE}")
        needed = spaces.Discrete if self._actions == "greedy" else spaces.Box
        if not isinstance(self.ac_space, needed):
            other = "SAC or TD3 for a Box" if needed is spaces.Discrete else "DQN for a Discrete space"
            raise ValueError(f"the action space is {self.ac_space}; expected a {needed.__name__}. Use {other}, or PPO1")
        if "net_arch" in kwargs:
            raise ValueError(
                f"{type(self).__name__} of {self._family}.policies has no net_arch; give the widths of each of its "
                "towers as layers, such as policy_kwargs=dict(layers=[256, 256])"
            )
        self.layers = checked_widths("layers", [64, 64] if layers is None else layers)
        self.layer_norm = checks.flag("layer_norm", self._preset[1] if layer_norm is None else layer_norm)
        remembering: Arguments = {"memory": (), "net_arch": []}
        if self.recurrent:
            stack = stack_of(kwargs.pop("memory", "lstm"), checks.count("n_lstm", kwargs.pop("n_lstm", 64)), False)
            fed = {name: kwargs.pop(name, name == "previous_action") for name in ("previous_action", "previous_reward")}
            remembering = {"memory": stack, "net_arch": ["lstm"], **fed}
        self._describe(
            cnn_extractor,
            None,
            kwargs,
            ignore_keys,
            layers=None,
            act_fun=act_fun,
            feature_extraction=feature_extraction or self._preset[0],
            features_extractor=features_extractor,
            critic_only=critic_only,
            observation_clip=observation_clip,
            max_entities=max_entities,
            exploration=Exploration(),
            **remembering,
        )

    def _towers(self) -> list[Tower]:
        raise NotImplementedError(f"{type(self).__name__} describes no network: {POLICY_ADVICE}")

    def _tower(self, name: str, folder: str, outputs: Dense, **more: Any) -> Tower:
        """An actor's or a critic's. It sits on the trunk that its `folder` lies in."""
        role = Role.POLICY if name == "pi" else Role.VALUE
        layers = [(f"fc{i}", x) for i, x in enumerate(self.layers)]
        trunk = folder.partition("/")[0]
        size = sum(width for _, width in outputs)
        return Tower(
            name, size, role, tuple(layers), trunk, folder=folder, outputs=outputs, layer_norm=self.layer_norm, **more
        )

    def _network_of(self, shape: Architecture, options: NetworkOptions) -> TowerNetwork:
        towers = self._towers()
        heads = (*towers, *(replace(x, trunk=towers[-1].trunk) for x in shape.heads if x.name not in ("pi", "vf")))
        order = (
            tuple(f"observation/{key}" for key in GOAL_KEYS)
            if is_goal_space(shape.observation_space, alone=True)
            else ()
        )
        given: Any = {x.name: getattr(shape, x.name) for x in fields(shape)} | {"heads": heads, "vector_order": order}
        return TowerNetwork(
            TowerArchitecture(**given, actions=self._actions, observation_range=options.observation_range)
        )


def named_policies(feed_forward: type, recurrent: type) -> list[Any]:
    """Registers one algorithm's two bases, and makes its six named policies."""
    made = []
    for name, preset in _NAMED.items():
        words = f"`feature_extraction={preset[0]!r}`"
        if preset[1]:
            words += ", with `layer_norm`"
        attributes = {"_preset": preset, "__module__": feed_forward.__module__, "__doc__": f"{words}."}
        made.append(type(name, (recurrent if "Lstm" in name else feed_forward,), attributes))
    for policy in (feed_forward, recurrent, *made):
        register_policy(policy.__name__, policy)
    return made
