from datetime import datetime, timedelta

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from teaapp.storage.repositories.examples import Example
from teaapp.training.duplicates import (
    MAX_HAMMING_DISTANCE,
    find_connected_components,
    find_duplicate_groups,
    find_first_indices,
)
from teaapp.training.splits import (
    assign_folds,
    compute_group_ids,
    plan_cross_validation,
    select_held_out_groups,
)
from teaapp.vision.decoding import decode_photo, resize_long_side
from teaapp.vision.phash import compute_perceptual_hash
from tests.photos import encode_test_image, make_jpeg, make_scene


def make_example(photo_id, group=None, second=None, data=None):
    taken_at = None if second is None else datetime(2024, 5, 4) + timedelta(seconds=second)
    phash = np.random.default_rng(photo_id).bytes(32)
    phash = compute_perceptual_hash(decode_photo(data, long_side_px=128).pixels) if data else phash
    return Example(photo_id, f"hash{photo_id}", "a", group, taken_at, phash)


def find_group_representatives(examples):
    """Return, for each example, the index of the first example in its group."""
    group_ids = compute_group_ids(examples).tolist()
    return [group_ids.index(group_id) for group_id in group_ids]


def test_named_groups_and_bursts_share_a_group_id():
    named = [make_example(0, "plot 7"), make_example(1, "other"), make_example(2, "Plot\xa07")]
    timed = [make_example(3, second=0), make_example(4, second=2), make_example(5, second=60)]
    assert find_group_representatives(named + timed) == [0, 1, 0, 3, 3, 5]


def test_group_names_normalize_full_width_digits():
    names = ["第1批", "第2批", "第\uff11批"]
    assert find_group_representatives(
        [make_example(photo_id, name) for photo_id, name in enumerate(names)]
    ) == [0, 1, 0]


def test_downscaled_copy_is_grouped_with_its_original_only():
    copy = encode_test_image(resize_long_side(make_scene().photo, 256), quality=70)
    files = [make_jpeg(), make_jpeg(2), copy]
    assert find_group_representatives(
        [make_example(i, data=data) for i, data in enumerate(files)]
    ) == [0, 1, 0]


@given(st.lists(st.sampled_from([None, *"abcdefghijklm"]), min_size=2, max_size=40))
def test_splits_keep_groups_whole_and_group_ids_are_stable(names):
    examples = [make_example(photo_id, name) for photo_id, name in enumerate(names)]
    group_ids = compute_group_ids(examples)
    assert (compute_group_ids(examples[:-1]) == group_ids[:-1]).all()
    held_out_mask = select_held_out_groups(group_ids, np.zeros_like(group_ids), 0.2)
    fold_ids = assign_folds(group_ids)
    assert not set(group_ids[held_out_mask]) & set(group_ids[~held_out_mask])
    assert not held_out_mask.all()
    assert all(len(set(fold_ids[group_ids == group])) == 1 for group in group_ids)


def test_duplicate_across_batches_merges_their_groups():
    examples = [
        make_example(0, "a", data=make_jpeg()),
        make_example(1, "b"),
        make_example(2, "b", data=make_jpeg()),
    ]
    assert find_group_representatives([*examples, make_example(3, "c")]) == [0, 0, 0, 3]


@given(st.integers(0, 1000))
def test_banded_duplicate_search_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    bits = rng.integers(0, 2, (6, 256))[rng.integers(6, size=40)] ^ (rng.random((40, 256)) < 0.025)
    edges = np.array(np.nonzero((bits[:, None] != bits).sum(2) <= MAX_HAMMING_DISTANCE))
    actual = find_duplicate_groups([np.packbits(row).tobytes() for row in bits])
    assert actual.tolist() == find_first_indices(find_connected_components(edges, 40)).tolist()


def test_held_out_groups_are_stable_as_labels_are_added():
    group_ids = compute_group_ids(
        [make_example(photo_id, f"batch {photo_id // 5}") for photo_id in range(600)]
    )
    masks = [
        select_held_out_groups(group_ids[:count], np.arange(count) % 3, 0.2)
        for count in (200, 400, 600)
    ]
    assert (masks[0] == masks[2][:200]).all()
    assert (masks[1] == masks[2][:400]).all()


def test_one_batch_per_class_is_tested_and_reports_group_leakage():
    labels = np.arange(30) % 3
    eligible_mask = np.ones(30, bool)
    for names, expected_leakage in ((labels, True), (np.arange(30) // 6, False)):
        examples = [make_example(photo_id, str(name)) for photo_id, name in enumerate(names)]
        _, test_mask, has_group_leakage = plan_cross_validation(
            examples, labels, compute_group_ids(examples), eligible_mask
        )
        assert test_mask.all()
        assert has_group_leakage == expected_leakage
