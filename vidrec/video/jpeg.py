"""The JPEG encoding of cached frames and of denseflow images."""

import cv2
import numpy as np

JPEG_QUALITY = 95


def encode_jpeg(image: np.ndarray) -> np.ndarray:
    """Return the JPEG bytes, as uint8 [N], of an RGB [H, W, 3] or gray [H, W] image."""
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]


def decode_jpeg(jpeg_bytes: np.ndarray) -> np.ndarray:
    """Return uint8 RGB [H, W, 3]."""
    return cv2.cvtColor(cv2.imdecode(jpeg_bytes, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)
