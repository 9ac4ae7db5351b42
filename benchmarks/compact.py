"""Compact files' size and speed, beside other ways to keep a tolerance, and what they keep of faults.

    python -m benchmarks.compact DATA

DATA has the streams of `benchmarks.som_quality`, `faults` and `pump_days`. All methods get float32.
"""

import argparse
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from pysz import sz, szConfig, szErrorBoundMode
from scipy.stats import gmean

import somstream
from benchmarks.som_quality import streams
from benchmarks.speed_real_encode import table
from benchmarks.timing import one_core, race

SHARES = (0.1, 0.01, 0.001)
ZSTD_LEVEL = 19


def steps(x: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """[column, row]"""
    return np.rint(x / (2 * tolerances)).astype(np.int32).T.copy()


def sz3(x: np.ndarray, tolerances: np.ndarray) -> int:
    def size(column: np.ndarray, tolerance: float) -> int:
        config = szConfig()
        config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, tolerance
        return len(sz.compress(column, config)[0])

    return sum(map(size, x.T.copy(), tolerances))


def parquet(x: np.ndarray, tolerances: np.ndarray) -> int:
    """Of the rounded integers, with zstd, in the better of its dictionary and its delta encoding."""
    columns, sizes = pa.table({str(at): column for at, column in enumerate(steps(x, tolerances))}), []
    for options in ({}, {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}):
        pq.write_table(
            columns, file := io.BytesIO(), compression="zstd", compression_level=ZSTD_LEVEL, **options
        )
        sizes.append(file.tell())
    return min(sizes)


def differences(x: np.ndarray, tolerances: np.ndarray) -> int:
    """The better of int32 as they are, and with the sign in the lowest bit and the bytes sorted by place."""
    plain = np.diff(steps(x, tolerances), prepend=np.int32(0))
    by_place = (plain << 1 ^ plain >> 31).view(np.uint8).reshape(len(plain), -1, 4).transpose(0, 2, 1)
    return min(
        sum(len(zstandard.compress(column.tobytes(), ZSTD_LEVEL)) for column in each)
        for each in (plain, by_place)
    )


PEERS: dict[str, Callable[[np.ndarray, np.ndarray], int]] = {
    "SZ3": sz3,
    "Parquet": parquet,
    "differences and zstd": differences,
}


def within_tolerances(data: Path) -> None:
    print(f"| stream | tolerance | bytes | {' | '.join(PEERS)} | written, MB/s | read, MB/s |")
    print("|---" * (len(PEERS) + 5) + "|")
    rows = []
    for name, x in ((name, x.astype(np.float32)) for name, x in streams(data)):
        for share in SHARES:
            tolerances = share * x.std(0, dtype=float)
            packed = somstream.compress(x, tolerance=tolerances)
            assert (np.abs(somstream.decompress(packed).astype(float) - x) <= tolerances).all()
            works = (
                partial(somstream.compress, x, tolerance=tolerances),
                partial(somstream.decompress, packed),
            )
            with one_core():
                speeds = x.nbytes / 1e6 / np.array(race(*works, rounds=9))
            rows.append([*(peer(x, tolerances) / len(packed) for peer in PEERS.values()), *speeds])
            print(f"| {name} | {100 * share:g} % | {len(packed):,} | {_cells(rows[-1])} |")
    print(f"| geometric mean | | | {_cells(gmean(rows))} |")


def _cells(row: list[float]) -> str:
    return " | ".join([*(f"{ratio:.2f}x" for ratio in row[:-2]), *(f"{speed:.0f}" for speed in row[-2:])])


def as_codes(data: Path) -> None:
    """A default SOM learns the whole stream. Beside each file are those whose tolerances give its errors."""
    alike = "worst | as typical an error | as bad an error"
    print(f"| stream | codes only | {alike} | default | {alike} | exact |")
    print("|---" * 10 + "|")
    for name, x in (*streams(data), ("smd", table(data, "smd"))):
        x, som, cells = x.astype(np.float32), somstream.SOM(), [name]
        som.learn(x)
        som.publish()
        for codes_only in (True, False):
            packed = somstream.compress(x, som, codes_only=codes_only)
            errors = np.abs(somstream.decompress(packed) - x)
            cells += [f"{len(packed):,}", f"{(errors.max(0) / x.std(0).clip(1e-30)).max():.1f}"]
            # Rounding spreads its errors evenly, so their mean square is a third of the tolerance's square.
            tolerances = np.sqrt(3 * np.square(errors).mean(0)), errors.max(0)
            cells += [f"{len(somstream.compress(x, tolerance=each)):,}" for each in tolerances]
        print(f"| {' | '.join(cells)} | {len(somstream.compress(x)):,} |")


def faults(data: Path) -> None:
    """A fault's shift is that of its clearest sensor's mean, from the two minutes before it."""
    for day in ("feb", "mar"):
        healthy, x = (
            pd.read_csv(data / "pump_days" / f"{day}{end}.csv", index_col=0, parse_dates=True)
            for end in ("-healthy", "")
        )
        som = somstream.SOM()
        som.learn(healthy)
        som.publish()
        spans = pd.read_csv(data / "pump_days" / f"{day}-faults.csv").to_numpy()
        for codes_only in (False, True):
            packed = somstream.compress(x, som, codes_only=codes_only)
            decoded, kept = somstream.decompress(packed).set_axis(x.index), []
            for start, end in spans:
                true, read = (each[start:end].mean() - each[:start][-120:].mean() for each in (x, decoded))
                sensor = (true / healthy.std()).abs().idxmax()
                kept.append(read[sensor] / true[sensor])
            print(
                f"{day}, {'codes only' if codes_only else 'default'}: {len(packed):,} bytes; "
                f"of {len(spans)} faults, the least keeps {min(kept):.0%} of its shift"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    for section in (within_tolerances, as_codes, faults):
        section(data)
        print()


if __name__ == "__main__":
    main()
