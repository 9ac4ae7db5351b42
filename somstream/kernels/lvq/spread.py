"""The typical size of each feature's offsets, from which a learned metric takes its scale."""

from somstream.kernels.jit import Array, kernel
from somstream.kernels.vectors.lanes import item, put


@kernel
def sum_offsets(rows: Array, center: Array, limit: Array, sums: Array) -> None:
    """Add to four rows of zeros: each feature's count, and its sums of e, |e - mean| and (e - mean)².

    e is a value's offset from the center. One that is missing, or larger than `limit`, is left out.
    """
    counts, offsets, sizes, squares, dim = sums[0], sums[1], sums[2], sums[3], rows.shape[1]
    for row in range(len(rows)):
        for feature in range(dim):
            offset = item(rows, row * dim + feature) - item(center, feature)
            is_kept = abs(offset) <= item(limit, feature)
            put(counts, feature, item(counts, feature) + is_kept)
            put(offsets, feature, item(offsets, feature) + (offset if is_kept else 0.0))
    for row in range(len(rows)):
        for feature in range(dim):
            offset = item(rows, row * dim + feature) - item(center, feature)
            mean = item(offsets, feature) / max(item(counts, feature), 1.0)
            size = abs(offset - mean) if abs(offset) <= item(limit, feature) else 0.0
            put(sizes, feature, item(sizes, feature) + size)
            put(squares, feature, item(squares, feature) + size * size)
