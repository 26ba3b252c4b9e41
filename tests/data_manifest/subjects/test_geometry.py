import numpy as np
import pytest

from data_manifest.subjects.geometry import compute_crops, compute_viewport, crop_image
from data_manifest.subjects.track import SubjectTrack


def create_fixed_tracks(*boxes):
    return [SubjectTrack.from_fixed_box(box) for box in boxes]


def test_crop_of_viewport_has_the_box_and_its_surroundings():
    tracks = create_fixed_tracks([0.1, 0.4, 0.2, 0.6], [0.5, 0.1, 0.7, 0.5])
    frame = np.zeros((800, 1600))
    frame[320:480, 160:320] = 1
    viewport = compute_viewport(tracks, (1600, 800))
    [crop] = compute_crops(tracks[0], np.zeros(1), viewport)
    pixels = crop_image(crop_image(frame, viewport.region), crop)
    np.testing.assert_array_equal(pixels, np.pad(np.ones((160, 160)), 20))


def test_zoom_follows_the_smallest_box():
    tracks = create_fixed_tracks([0, 0, 1, 1], [0.4, 0.4, 0.5, 0.5])
    assert compute_viewport(tracks, (1000, 1000)).zoom == pytest.approx(8)


def test_small_correction_of_a_box_keeps_the_viewport():
    before = compute_viewport(create_fixed_tracks([0.22, 0.22, 0.42, 0.42]), (1000, 1000))
    after = compute_viewport(create_fixed_tracks([0.221, 0.22, 0.422, 0.42]), (1000, 1000))
    assert after == before


def test_time_slice_interpolates_like_the_whole_track():
    rng = np.random.default_rng(0)
    track = SubjectTrack(np.arange(20.0), rng.random((20, 4)))
    times = np.linspace(4.5, 9.5, 11)
    np.testing.assert_array_equal(
        track.slice_time(4.5, 9.5).interpolate_boxes(times), track.interpolate_boxes(times)
    )
