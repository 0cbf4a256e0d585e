"""Approximate nearest-neighbor search among unit vectors, with a fixed number of comparisons per query."""

import numpy as np

_CELL_SIZE = 32  # on average
_MAX_COMPARISON_COUNT = 2048
_BLOCK_SIZE = 128  # rows per product: BLAS starts its own threads for larger ones, and callers already use threads


def _compute_max_similarities(vectors: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the highest dot product of each of ``vectors`` with any of ``queries``."""
    blocks = (vectors[start : start + _BLOCK_SIZE] for start in range(0, len(vectors), _BLOCK_SIZE))
    return np.concatenate([(queries @ block.T).max(axis=0) for block in blocks])


class NeighborIndex:
    """An inverted file index of (N, D) ``vectors``. It is exact for N up to ``_MAX_COMPARISON_COUNT``.

    Each vector belongs to the cell of its nearest centroid, and a query reads only its nearest cells. The centroids
    are a sample of the vectors, so dense regions, such as the images of one fixed camera, get more cells.
    """

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors = vectors
        self._centroids = vectors[np.random.default_rng(0).permutation(len(vectors))[::_CELL_SIZE]]
        labels = np.array([(self._centroids @ vector).argmax() for vector in vectors])
        self._cell_sizes = np.bincount(labels, minlength=len(self._centroids))
        self._cells = np.split(np.argsort(labels, kind="stable"), self._cell_sizes.cumsum()[:-1])

    def find_neighbors(self, queries: np.ndarray, count: int) -> np.ndarray:
        """Return the indices of the ``count`` vectors that are nearest to any of the (M, D) ``queries``."""
        cell_order = np.argsort(-_compute_max_similarities(self._centroids, queries))
        cell_count = np.searchsorted(self._cell_sizes[cell_order].cumsum(), _MAX_COMPARISON_COUNT) + 1
        indices = np.concatenate([self._cells[cell] for cell in cell_order[:cell_count]])[:_MAX_COMPARISON_COUNT]
        return indices[np.argsort(-_compute_max_similarities(self._vectors[indices], queries))[:count]]
