"""Rendering quantized flow as uint8 images for a backbone."""

from collections.abc import Sequence

import cv2
import numpy as np

from vidrec.video.flow import NO_MOTION


def estimate_camera_motion(flow: np.ndarray) -> np.ndarray:
    """Return the median x and y of `flow` [H, W, 2]."""
    return np.asarray(np.median(flow[::4, ::4].reshape(-1, 2), 0))


def _compute_relative_motion(
    flows: Sequence[np.ndarray], zoom: float, camera_motions: Sequence[np.ndarray] | None
) -> list[np.ndarray]:
    """Return x and y of the mean flow less the camera's motion. 255 is 20 pixels."""
    total = flows[0].astype(np.float32)
    for flow in flows[1:]:
        total += flow
    camera_motion = np.sum(camera_motions, 0) if camera_motions else estimate_camera_motion(total)
    gain = zoom * 255 / 127 / len(flows)
    return [
        (plane - np.float32(offset)) * gain
        for plane, offset in zip(cv2.split(total), camera_motion, strict=True)
    ]


def _merge_channels(x: np.ndarray, y: np.ndarray, speed: np.ndarray) -> np.ndarray:
    planes = (x + NO_MOTION, y + NO_MOTION, 2 * speed)
    return cv2.merge([cv2.convertScaleAbs(np.maximum(plane, 1e-3)) for plane in planes])


def render_linear_flow(
    flows: Sequence[np.ndarray], zoom: float = 1, camera_motions: Sequence[np.ndarray] | None = None
) -> np.ndarray:
    """Return uint8 [H, W, 3] for the mean of `flows`, each [H, W, 2], less the camera's motion.

    As fractions of 255, the channels are x / 20 + ½, y / 20 + ½ and speed / 10, in pixels.
    `camera_motions` has x and y for each of `flows`; by default it is estimated from them.
    """
    x, y = _compute_relative_motion(flows, zoom, camera_motions)
    return _merge_channels(x, y, cv2.magnitude(x, y))


def render_root_flow(
    flows: Sequence[np.ndarray], zoom: float = 1, camera_motions: Sequence[np.ndarray] | None = None
) -> np.ndarray:
    """Render `flows` scaled by the square root of the speed, so that slow motion is visible.

    The channels are those of `render_linear_flow`.
    """
    x, y = _compute_relative_motion(flows, zoom, camera_motions)
    speed = cv2.magnitude(x, y)
    gain = np.sqrt(127 / (speed + 0.01))
    return _merge_channels(x * gain, y * gain, speed * gain)


def convert_flow_to_uint8(flow: np.ndarray) -> np.ndarray:
    """Return `flow` + NO_MOTION. Fast flow is scaled down to fit, which keeps relative motion."""
    if flow.dtype != np.int8:
        flow = np.rint(flow * (127 / max(127, np.abs(flow).max()))).astype(np.int8)
    return flow.view(np.uint8) ^ NO_MOTION
