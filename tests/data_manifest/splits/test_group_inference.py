import itertools
from collections import Counter

import numpy as np
import pytest

from data_manifest.schema import ClipSample, VideoFile
from data_manifest.splits import appearance_groups
from data_manifest.splits.appearance_groups import AppearanceDescriptors
from data_manifest.splits.group_inference import infer_clip_groups


def create_sample(path, label):
    return ClipSample(video=VideoFile(path), label=label)


def create_descriptors(sources, spread=0.1):
    rng = np.random.default_rng(0)
    centres = {source: rng.random(64) ** 8 for source in dict.fromkeys(sources)}
    colours = np.array([centres[source] + spread * rng.random(64) for source in sources])
    motion = rng.normal(size=colours.shape)
    return AppearanceDescriptors(
        *(x / np.linalg.norm(x, axis=1, keepdims=True) for x in (colours, motion))
    )


def list_partition(groups):
    return sorted([i for i, value in enumerate(groups) if value == group] for group in set(groups))


@pytest.mark.parametrize(
    "name_template",
    [
        "{c}/v_{c}_g{n:02d}_c{take:02d}.avi",
        "{c}/{name}{take}_07_{c}_cam{take}_frames_{i}.avi",
        "{c}/person{n}_{c}_d{take}.avi",
        "{c}/front_cam{take}_Subject-{name}.mp4",
        "{c}/{name}/IMG_{i:04d}.MOV",
        "{c}/S001C00{take}P00{n}R001.avi",
        "{c}/VID_2026010{n}_{i:06d}.mp4",
        "{c}/{c}_{name}_{take}.mp4",
    ],
)
def test_people_are_found_in_names(name_template):
    cases = list(
        itertools.product(["walk", "Sit_Down"], enumerate(["ana", "ben", "cy", "di"]), range(3))
    )
    videos = [
        create_sample(name_template.format(c=c, n=n, name=name, take=take, i=i), c)
        for i, (c, (n, name), take) in enumerate(cases)
    ]
    sources = [name for _, (_, name), _ in cases]
    inferred_groups = infer_clip_groups(videos, create_descriptors(sources))
    assert inferred_groups.method == "names"
    assert list_partition(inferred_groups.groups) == list_partition(sources)


@pytest.mark.parametrize("block", [4096, 32])
def test_appearance_gives_groups_when_names_are_counters(block, monkeypatch):
    monkeypatch.setattr(appearance_groups, "BLOCK_SIZE", block)
    rng = np.random.default_rng(1)
    videos = [create_sample(f"{c}/clip_{i}.mp4", c) for c in "ab" for i in range(60)]
    sources = [f"{c}{i // 3}" for c in "ab" for i in rng.permutation(60)]
    inferred_groups = infer_clip_groups(videos, create_descriptors(sources))
    assert inferred_groups.method == "look"
    assert len(set(zip(sources, inferred_groups.groups, strict=False))) == 40
    assert len(set(inferred_groups.groups)) > 30


def test_single_scene_is_reported_and_stays_splittable():
    videos = [create_sample(f"{c}/{c}{i:03d}.mp4", c) for c in "ab" for i in range(20)]
    inferred_groups = infer_clip_groups(videos, create_descriptors(["cage"] * 40))
    assert "one fixed camera" in inferred_groups.description
    assert max(Counter(filter(None, inferred_groups.groups)).values(), default=0) <= 4
