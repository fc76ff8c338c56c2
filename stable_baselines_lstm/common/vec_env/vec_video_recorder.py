"""Videos of a VecEnv."""

import os
import weakref
from collections.abc import Callable

import numpy as np

from ... import logger
from ..._engine.aliases import Observation
from ..._engine.extras import require
from ..._engine.parallel.launcher import launcher_rank
from ..tile_images import tile_images
from .base_vec_env import State, StepResult, VecEnv, VecEnvWrapper

__all__ = ["VecVideoRecorder"]


class VecVideoRecorder(VecEnvWrapper):
    """Films `video_length` steps after each `reset`, and after each step for which `record_video_trigger(step)` holds.

    The files are `<video_folder>/<name_prefix>-step-<first>-to-step-<last>.mp4`. Under MPI only rank 0 records.
    """

    def __init__(
        self,
        venv: VecEnv,
        video_folder: str | os.PathLike[str],
        record_video_trigger: Callable[[int], bool],
        video_length: int = 200,
        name_prefix: str = "rl-video",
    ) -> None:
        super().__init__(venv)
        if not callable(record_video_trigger):
            raise TypeError(
                f"record_video_trigger is {record_video_trigger!r}; expected a function of the step, "
                "such as lambda step: step % 10_000 == 0"
            )
        self.env = venv
        self.video_folder = os.path.abspath(video_folder)
        self.record_video_trigger = record_video_trigger
        self.video_length = video_length
        self.name_prefix = name_prefix
        self.step_id = 0
        self.recorded_frames = 0
        self.video_recorder: _Video | None = None
        self._enabled = launcher_rank() == 0
        if self._enabled:
            require("imageio_ffmpeg", extra="video")  # now, rather than hours into training
            os.makedirs(self.video_folder, exist_ok=True)

    @property
    def recording(self) -> bool:
        """Whether a video is being filmed."""
        return self.video_recorder is not None

    def reset(self) -> Observation:
        observations = self.venv.reset()
        self.start_video_recorder()
        return observations

    def step_wait(self) -> StepResult:
        result = self.venv.step_wait()
        self.step_id += 1
        if self.video_recorder is not None:
            self.video_recorder.add(self._picture())
            self.recorded_frames += 1
            if self.recorded_frames > self.video_length:
                self.close_video_recorder()
        elif self.record_video_trigger(self.step_id):
            self.start_video_recorder()
        return result

    def start_video_recorder(self) -> None:
        """Finish any video under way, and begin one with the present picture."""
        self.close_video_recorder()
        if self._enabled:
            name = f"{self.name_prefix}-step-{self.step_id}-to-step-{self.step_id + self.video_length}.mp4"
            fps = self.metadata.get("render_fps") or self.metadata.get("video.frames_per_second") or 30
            self.video_recorder = _Video(os.path.join(self.video_folder, name), fps, self._picture())
            self.recorded_frames = 1

    def close_video_recorder(self) -> None:
        """Finish the video under way, if there is one."""
        video = self.video_recorder
        self.video_recorder = None
        if video is not None:
            video.close()
            logger.info(f"wrote the video {video.path}")

    def close(self) -> None:
        try:
            self.close_video_recorder()
        finally:
            self.venv.close()

    def state_dict(self) -> State:
        return {"video_step": self.step_id, "venv": self.venv.state_dict()}

    def load_state_dict(self, state: State | None) -> bool:
        state = state or {}
        self.step_id = state.get("video_step", self.step_id)  # or new videos would take the names of old ones
        return self.venv.load_state_dict(state.get("venv"))

    def _picture(self) -> np.ndarray:
        return tile_images(self.venv.get_images())


class _Video:
    """An MP4 file that is being written. It is also finished when it is dropped, and at exit."""

    def __init__(self, path: str, fps: float, first: np.ndarray) -> None:
        self.path = path
        self._shape = first.shape
        # H.264 needs even sides.
        self._padding = ((0, first.shape[0] % 2), (0, first.shape[1] % 2), (0, 0))
        height, width, _ = np.pad(first, self._padding).shape
        ffmpeg = require("imageio_ffmpeg", extra="video")
        self._frames = ffmpeg.write_frames(path, (width, height), fps=fps, macro_block_size=1)
        next(self._frames)
        self.close = weakref.finalize(self, self._frames.close)
        self.add(first)

    def add(self, picture: np.ndarray) -> None:
        if picture.shape != self._shape or picture.dtype != np.uint8:
            raise ValueError(
                f"a video needs uint8 pictures of one shape, {self._shape}, but got {picture.dtype} {picture.shape}"
            )
        padded = np.pad(picture[..., :3], self._padding, mode="edge")
        self._frames.send(np.broadcast_to(padded, (*padded.shape[:2], 3)).tobytes())
