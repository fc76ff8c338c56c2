import imageio
import pygame
import pytest


@pytest.fixture(autouse=True)
def run(untrained_run):
    return untrained_run(env="CartPole-v1", n_lstm=4)


def lengths_in(out):
    return [int(line.split()[-2]) for line in out.splitlines() if line.startswith("Episode")]


def test_a_video_has_a_picture_for_each_step_of_each_episode(command):
    lengths = lengths_in(command("play run --video agent.mp4 --episodes 2").out)
    assert len(lengths) == 2 and imageio.get_reader("agent.mp4").count_frames() == sum(lengths)


def test_a_window_shows_each_step_until_it_is_closed(command, monkeypatch):
    shown = []
    flip = pygame.display.flip
    monkeypatch.setattr(pygame.display, "flip", lambda: shown.append(pygame.display.get_surface().get_size()) or flip())
    lengths = lengths_in(command("play run --fps 1000").out)
    assert len(lengths) == 3 and shown == [(600, 400)] * sum(lengths)
    monkeypatch.setattr(pygame.display, "flip", lambda: pygame.event.post(pygame.event.Event(pygame.QUIT)))
    assert command("play run --episodes 1000000")[:2] == (0, "")


def test_without_a_display_or_pictures_it_says_so(refusal, untrained_run, monkeypatch):
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    pygame.display.quit()
    assert "give --video" in refusal("play run")
    pygame.display.quit()
    untrained_run("blind")
    assert "Cue-v0 cannot be shown" in refusal("play blind")
