"""Clustering near-duplicate photos by perceptual hash."""

from collections.abc import Sequence

import numpy as np
import scipy  # loads each part when it is first used

from teaapp.array_types import IndexArray

MAX_HAMMING_DISTANCE = 10  # of a hash's 256 bits
# By the pigeonhole principle, near-duplicates are identical in at least one band.
HASH_BAND_COUNT = MAX_HAMMING_DISTANCE + 1


def find_duplicate_groups(hashes: Sequence[bytes]) -> IndexArray:
    """Return, for each 32-byte hash, the lowest index in its near-duplicate cluster."""
    rows = np.frombuffer(b"".join(hashes), "V32")
    unique_hashes, inverse = np.unique(rows, return_inverse=True)
    words = unique_hashes.view(np.uint64).reshape(-1, 4)
    edges = [np.zeros((2, 0), int)]
    for band in range(HASH_BAND_COUNT):
        # Bands interleave the frequencies, since similar scenes share the lowest ones.
        band_mask = np.packbits(np.arange(256) % HASH_BAND_COUNT == band).view(np.uint64)
        keys = (words & band_mask) @ np.array(
            [1, 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 3], np.uint64
        )
        order = keys.argsort()
        keys = keys[order]
        starts = np.arange(len(order))
        for gap in range(1, len(order)):
            starts = starts[starts + gap < len(order)]
            if not (starts := starts[keys[starts] == keys[starts + gap]]).size:
                break
            pairs = order[[starts, starts + gap]]
            distances = np.bitwise_count(words[pairs[0]] ^ words[pairs[1]]).sum(1)
            edges.append(pairs[:, distances <= MAX_HAMMING_DISTANCE])
    return find_first_indices(find_connected_components(np.hstack(edges), len(words))[inverse])


def find_connected_components(edges: IndexArray, node_count: int) -> IndexArray:
    """Return each node's component id. `edges` is undirected, with shape (2, edge_count)."""
    graph = scipy.sparse.coo_array(
        (np.ones(edges.shape[1], bool), edges), shape=(node_count, node_count)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def find_first_indices(values: IndexArray) -> IndexArray:
    """Return, for each element of `values`, the index of the first element equal to it."""
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]
