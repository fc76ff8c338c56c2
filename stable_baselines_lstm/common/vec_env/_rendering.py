"""Pictures from environments of either API, and a window to show them in."""

import inspect
from typing import Any

import numpy as np

from ..._engine.aliases import Env
from ..._engine.envs.gym_compat import layers
from ..._engine.extras import require


def render_modes(env: Env) -> list[str]:
    """The modes that an environment declares, in gymnasium's spelling or old gym's."""
    metadata = metadata_of(env)
    return list(metadata.get("render_modes") or metadata.get("render.modes") or [])


def metadata_of(env: Env) -> dict[str, Any]:
    return next((dict(layer.metadata) for layer in layers(env) if getattr(layer, "metadata", None)), {})


def render(env: Env, mode: str) -> Any:
    """Old gym's `env.render(mode)`, also for an environment that expects the mode when it is made."""
    chain = [layer for layer in layers(env) if hasattr(layer, "render")]
    # A wrapper's `render(*args, **kwargs)` only passes the call on.
    drawers = [layer for layer in chain if _parameters(layer) != {"args", "kwargs"} or not hasattr(layer, "env")]
    if not drawers:
        raise NotImplementedError(f"{env} has no render method")
    drawing = chain[0]
    core = drawers[-1]
    if "mode" in _parameters(drawers[0]):
        return drawing.render(mode=mode)
    if "mode" in _parameters(core):  # gymnasium's wrappers cannot pass it on
        return core.render(mode=mode)
    chosen = getattr(core, "render_mode", None)
    offered = render_modes(core)
    if mode == "human" and chosen in (None, "rgb_array") and "rgb_array" in offered:
        return show(render(env, "rgb_array"))
    if chosen is not None or mode not in offered:
        return drawing.render()
    # Scripts for old gym make their environments without a mode, so it is lent for this call.
    core.render_mode = mode
    try:
        return drawing.render()
    finally:
        core.render_mode = None


def _parameters(env: Env) -> set[str]:
    return set(inspect.signature(env.render).parameters)


def show(image: np.ndarray) -> None:
    """Draw an RGB array in this process's window."""
    pygame = require("pygame", extra="video")
    picture = pygame.surfarray.make_surface(np.swapaxes(image, 0, 1))
    pygame.display.init()
    window = pygame.display.get_surface()
    if window is None or window.get_size() != picture.get_size():
        window = pygame.display.set_mode(picture.get_size())
    window.blit(picture, (0, 0))
    pygame.event.pump()
    pygame.display.flip()
