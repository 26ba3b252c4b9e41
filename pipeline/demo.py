"""The demo's drawn videos: stick figures seen from three angles and two distances.

sit-down and stand-up have the same poses in reverse order, as do raise-arms and lower-arms, so only
motion distinguishes them. `python -m pipeline.demo DIR` writes clips to DIR/videos, and longer
recordings to DIR/recordings, with their labels in DIR/bouts.csv. DIR/classroom has recordings of
three pupils, with bouts.csv and their boxes in desks.csv.
"""

import itertools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from data_manifest.io.atomic import atomic_write
from data_manifest.io.csv_files import write_csv

FRAME_WIDTH = 160
FRAME_HEIGHT = 128
CLIP_FRAME_COUNT = 24
FPS = 25
VIEW_DEGREES = {"front": 15, "angled": 50, "side": 80}
PIXELS_PER_METRE = {"near": 50, "far": 36}  # keyed by camera distance
PART_THICKNESS_METRES = {"shirt": 0.3, "head": 0.26, "legs": 0.14, "arms": 0.1}
PUPILS = ("ann", "ben", "cat")  # from left to right

# Joint angles in radians: left arm up, right arm up, both knees bent, right leg forward.
type Pose = Iterable[float]
type DrawnBout = tuple[str, float, float]  # label, start and end in seconds

ACTIONS: dict[str, Callable[[float], Pose]] = {  # the pose at a time from 0 to 1
    "wave": lambda t: (0.2, 2.3 + 0.5 * np.sin(4 * np.pi * t), 0, 0),
    "kick": lambda t: (0.5, 0.5, 0, 1.4 * np.sin(np.pi * t) ** 2),
    "sit-down": lambda t: (0.3, 0.3, 1.3 * t, 0),
    "stand-up": lambda t: (0.3, 0.3, 1.3 * (1 - t), 0),
    "raise-arms": lambda t: (0.2 + 2.6 * t, 0.2 + 2.6 * t, 0, 0),
    "lower-arms": lambda t: (2.8 - 2.6 * t, 2.8 - 2.6 * t, 0, 0),
}


class Behaviour(NamedTuple):
    joint_index: int  # an index into `Pose`
    angle: float  # radians
    typical_seconds: float
    oscillation: float = 0.0  # amplitude, as a fraction of `angle`


BEHAVIOURS = {
    "wave": Behaviour(1, 2.0, 3.0, oscillation=0.2),
    "kick": Behaviour(3, 1.3, 1.0),
    "squat": Behaviour(2, 1.2, 2.5),
}


def compute_body_parts(
    left_arm: float, right_arm: float, knee_bend: float, right_leg: float
) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Return (part, start, end) in metres: x to the figure's right, y up, z forward."""
    hip = np.array([0, 0.9 * np.cos(knee_bend * 0.8), -0.2 * np.sin(knee_bend)])
    neck = hip + 0.55 * np.array([0, np.cos(knee_bend / 3), np.sin(knee_bend / 3)])
    chin = neck + np.array([0, 0.17, 0])
    crown = neck + np.array([0, 0.2, 0])
    parts = [("shirt", hip, neck), ("head", chin, crown)]
    for x_sign, arm_angle, leg_angle in ((-1, left_arm, 0.0), (1, right_arm, right_leg)):
        thigh_angle = knee_bend + leg_angle
        shin_angle = leg_angle - knee_bend / 2
        hip_joint = hip + np.array([0.1 * x_sign, 0, 0])
        knee = hip_joint + 0.45 * np.array([0, -np.cos(thigh_angle), np.sin(thigh_angle)])
        foot = knee + 0.45 * np.array([0, -np.cos(shin_angle), np.sin(shin_angle)])
        shoulder = neck + np.array([0.17 * x_sign, -0.05, 0])
        hand = shoulder + 0.6 * np.array(
            [0.9 * x_sign * np.sin(arm_angle), -np.cos(arm_angle), 0.4 * np.sin(arm_angle)]
        )
        parts += [("legs", hip_joint, knee), ("legs", knee, foot), ("arms", shoulder, hand)]
    return parts


def render_clip(action: str, actor: int, view: str, distance: str) -> list[np.ndarray]:
    def generate_poses(speed: float) -> Iterable[Pose]:
        return map(ACTIONS[action], 0.5 + speed * np.linspace(-0.5, 0.5, CLIP_FRAME_COUNT))

    return render_frames(generate_poses, action, actor, view, distance)


def render_frames(
    generate_poses: Callable[[float], Iterable[Pose]],
    scene_name: str,
    actor: int,
    view: str,
    distance: str,
) -> list[np.ndarray]:
    """Return an RGB frame for each pose. `generate_poses` receives a speed factor of 0.8 to 1.

    `actor` seeds the figure's appearance. With `scene_name` and `view`, it seeds the scene.
    """
    actor_rng = np.random.default_rng(actor)
    colours = {part: actor_rng.integers(10, 130, 3).tolist() for part in ("shirt", "legs", "arms")}
    colours["head"] = actor_rng.integers((130, 90, 60), (230, 170, 130)).tolist()
    scale = PIXELS_PER_METRE[distance] * actor_rng.uniform(0.9, 1.05)
    scene_rng = np.random.default_rng([actor, *f"{scene_name}{view}".encode()])
    texture = scene_rng.integers(150, 240, (9, 11, 3), np.uint8)
    background = cv2.resize(texture, (FRAME_WIDTH, FRAME_HEIGHT), interpolation=cv2.INTER_CUBIC)
    yaw = np.radians(VIEW_DEGREES[view] + scene_rng.uniform(-10, 10))
    speed = scene_rng.uniform(0.8, 1)
    projection = scale * np.array([[np.cos(yaw), 0, np.sin(yaw)], [0, -1, 0]])
    origin = np.array([FRAME_WIDTH / 2 + scene_rng.uniform(-15, 15), FRAME_HEIGHT / 2 + scale])

    def project_point(point: np.ndarray) -> list[int]:
        """Return pixel coordinates with four fractional bits."""
        return list(np.rint(16 * (projection @ point + origin)).astype(int).tolist())

    frames = []
    for pose in generate_poses(speed):
        frame = background.copy()
        for part, start, end in compute_body_parts(*pose):
            thickness = round(scale * PART_THICKNESS_METRES[part])
            endpoints = (project_point(start), project_point(end))
            cv2.line(frame, *endpoints, colours[part], thickness, cv2.LINE_AA, shift=4)
        frames.append(frame)
    return frames


def write_video(path: Path, frames: list[np.ndarray]) -> None:
    with (
        atomic_write(path) as temporary_path,
        av.open(str(temporary_path), "w", format="mp4") as container,
    ):
        stream = container.add_stream("libx264", FPS, {"crf": "20", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def write_clips(directory: Path, actors: int = 10) -> None:
    """Write a clip for each action, actor and view, unless it exists."""
    distances = list(PIXELS_PER_METRE)
    for action, actor in itertools.product(ACTIONS, range(actors)):
        for view_index, view in enumerate(VIEW_DEGREES):
            distance = distances[(actor + view_index) % len(distances)]
            path = directory / action / f"actor{actor}_{view}_{distance}.mp4"
            if not path.exists():
                write_video(path, render_clip(action, actor, view, distance))


def generate_session(actor: int, seconds: int) -> tuple[np.ndarray, list[DrawnBout]]:
    """Return poses [frames, 4] and their bouts. A wave may overlap a kick or a squat."""
    rng = np.random.default_rng([actor, 1])
    times = np.arange(seconds * FPS) / FPS
    poses = np.tile([0.25, 0.25, 0, 0], (len(times), 1))
    poses[:, :2] += 0.08 * np.sin(times + actor)[:, None]  # the arms sway between bouts too
    bouts = []
    for exclusive_names in (["wave"], ["kick", "squat"]):
        start = rng.uniform(0.5, 3)
        for name in itertools.cycle(exclusive_names):
            joint_index, angle, typical_seconds, oscillation = BEHAVIOURS[name]
            end = start + typical_seconds * rng.uniform(0.7, 1.4)
            if end > seconds - 0.5:
                break
            phase = ((times - start) / (end - start)).clip(0, 1)
            envelope = np.minimum(1, 2 * np.sin(np.pi * phase))
            poses[:, joint_index] += angle * envelope * (1 + oscillation * np.sin(12 * times))
            bouts.append((name, round(start, 2), round(end, 2)))
            start = end + rng.uniform(1, 5)
    return poses, sorted(bouts, key=lambda bout: bout[1])


def _render_session(poses: np.ndarray, actor: int) -> list[np.ndarray]:
    return render_frames(lambda speed: poses, "session", actor, "angled", "near")


def write_recordings(directory: Path, actors: int = 6, seconds: int = 45) -> None:
    """Write a recording for each actor, and bouts.csv beside `directory`, unless they exist."""
    rows = []
    for actor in range(actors):
        poses, bouts = generate_session(actor, seconds)
        path = directory / f"actor{actor}.mp4"
        if not path.exists():
            write_video(path, _render_session(poses, actor))
        rows += [[path.name, *bout] for bout in bouts]
    table_path = directory.parent / "bouts.csv"
    if not table_path.exists():
        write_csv(table_path, ["video", "label", "start", "end"], rows)


def render_lesson(lesson: int, seconds: int) -> tuple[list[np.ndarray], dict[str, list[DrawnBout]]]:
    """Return the frames of `PUPILS` side by side, and each pupil's bouts."""
    pupil_frames = []
    bouts_by_pupil = {}
    for index, pupil in enumerate(PUPILS):
        actor = lesson * len(PUPILS) + index
        poses, bouts_by_pupil[pupil] = generate_session(actor, seconds)
        pupil_frames.append(_render_session(poses, actor))
    return [np.hstack(frames) for frames in zip(*pupil_frames, strict=True)], bouts_by_pupil


def write_classroom(directory: Path, lessons: int = 4, seconds: int = 25) -> None:
    """Write recordings/, bouts.csv and desks.csv into `directory`, unless it has bouts.csv."""
    if (directory / "bouts.csv").exists():
        return
    box_rows = [
        ["", pupil, "", index * FRAME_WIDTH + 16, 0, (index + 1) * FRAME_WIDTH - 16, FRAME_HEIGHT]
        for index, pupil in enumerate(PUPILS)
    ]
    box_header = ["video", "subject", "time", "left", "top", "right", "bottom"]
    write_csv(directory / "desks.csv", box_header, box_rows)
    bout_rows = []
    for lesson in range(lessons):
        name = f"lesson{lesson}.mp4"
        frames, bouts_by_pupil = render_lesson(lesson, seconds)
        write_video(directory / "recordings" / name, frames)
        for pupil, bouts in bouts_by_pupil.items():
            bout_rows += [[name, pupil, *bout] for bout in bouts]
    write_csv(directory / "bouts.csv", ["video", "subject", "label", "start", "end"], bout_rows)


if __name__ == "__main__":
    write_clips(Path(sys.argv[1]) / "videos")
    write_recordings(Path(sys.argv[1]) / "recordings")
    write_classroom(Path(sys.argv[1]) / "classroom")
