import numpy as np
import pytest

from vidrec.tasks.recordings.heads.novelty import NoveltyDetector
from vidrec.tasks.recordings.heads.patch_attention import fit_query, pool_patches
from vidrec.tasks.recordings.heads.step_features import StepFeatures, StepGrid

WIDTH = 32
GRID_SIZE = 8
ACTOR = 6 * np.eye(WIDTH)[0]


def create_maps(rng, actor_positions):
    """Return maps [samples, D, h, w] of a random scene, and the actor's vector in each."""
    feature_maps = rng.normal(size=(1, GRID_SIZE**2, WIDTH)).repeat(len(actor_positions), 0)
    actor_vectors = ACTOR + rng.normal(size=(len(actor_positions), WIDTH))
    feature_maps[np.arange(len(feature_maps)), actor_positions] = actor_vectors
    return feature_maps.transpose(0, 2, 1).reshape(-1, WIDTH, GRID_SIZE, GRID_SIZE), actor_vectors


def test_query_from_moving_actors_selects_static_actor_in_new_scene():
    rng = np.random.default_rng(0)
    query = fit_query(create_maps(rng, rng.integers(GRID_SIZE**2, size=20))[0] for _ in range(10))
    feature_maps, expected = create_maps(rng, [5] * 10)
    assert np.abs(pool_patches(feature_maps, query) - expected).mean() < 0.1


@pytest.mark.parametrize("is_empty_scene_labelled", [False, True])
def test_empty_scene_is_novel_unless_it_was_labelled(is_empty_scene_labelled):
    rng = np.random.default_rng(0)
    occupied_maps, _ = create_maps(rng, rng.integers(GRID_SIZE**2, size=100))
    occupied_maps[:, 0] *= np.where(occupied_maps[:, 0] > 3, 2, 1)  # a distinct actor
    query = fit_query([occupied_maps])
    empty_maps = np.median(occupied_maps, 0, keepdims=True).repeat(10, 0)
    all_maps = np.concatenate([occupied_maps, empty_maps])
    labelled_maps = all_maps if is_empty_scene_labelled else occupied_maps
    detector = NoveltyDetector.fit(all_maps, labelled_maps, query, threshold=0.4)
    is_novel = detector.compute_novelty(all_maps, query) > 0.4
    assert is_novel[:100].mean() < 0.03
    assert is_novel[100:].tolist() == [not is_empty_scene_labelled] * 10


def test_query_from_constant_maps_averages_patches():
    feature_maps = np.random.default_rng(0).normal(size=(3, WIDTH, 2, 2))
    query = fit_query([np.ones_like(feature_maps)])
    np.testing.assert_allclose(
        pool_patches(feature_maps, query), feature_maps.mean((2, 3)), atol=2e-3
    )


def test_steps_are_interpolated_between_samples_of_several_chunks():
    sample_times = np.array([0.5, 1.5, 2.5], np.float16).reshape(-1, 1, 1)
    features = StepFeatures([sample_times[:2], sample_times[2:]], StepGrid(13, 0.25))
    expected = ((np.arange(13) + 0.5) * 0.25).clip(0.5, 2.5)
    np.testing.assert_allclose(features.read_steps(0, 13)[:, 0], expected)
    np.testing.assert_allclose(features.read_steps(7, 9)[:, 0], expected[7:9])
