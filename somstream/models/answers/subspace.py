"""How a version of an ASSOM measures episodes against its subspaces."""

import threading
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from somstream.kernels.assom.products import SPAN
from somstream.kernels.assom.rounded import PANEL
from somstream.kernels.assom.search import BLOCK, Modules, Scratch, new_modules, new_scratch, search_subspaces
from somstream.kernels.jit import read_only, run
from somstream.kernels.vectors.lanes import WIDTH, round_up
from somstream.kernels.vectors.rows import any_floats
from somstream.models.answers.cores import in_parts
from somstream.models.answers.space import Matches, Space
from somstream.protocol.arrays import Array, Floats, Integers, is_packed
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.inputs import as_samples
from somstream.protocol.samples import Samples, require_in_range, require_numbers, require_suitable

_USUAL_LENGTH = 3 * BLOCK  # of the episodes for which scratch space is kept
_MAX_VALUES = 2**27  # in one answer
_MAX_SKEW = 1e-4  # by which orthonormal rows' dot products may differ from 0 and 1
_NO_CODES, _NO_ENERGIES = np.empty(0, np.int64), np.empty((0, 0))


def is_orthonormal(bases: Array) -> bool:
    """Whether each module's rows are, which the kernels rely on."""
    _, rank, dim = bases.shape
    return rank <= dim and bool(np.abs(bases @ bases.swapaxes(1, 2) - np.eye(rank)).max() <= _MAX_SKEW)


class ThreadScratch(threading.local):
    """Each thread's scratch space for one set of modules."""

    def __init__(self, modules: Modules) -> None:
        self._modules, self._usual = modules, new_scratch(modules, _USUAL_LENGTH)

    def scratch_for(self, offsets: Integers) -> Scratch:
        if offsets[-1] - offsets[0] <= _USUAL_LENGTH:
            return self._usual
        longest = int((offsets[1:] - offsets[:-1]).max())
        return self._usual if longest <= _USUAL_LENGTH else new_scratch(self._modules, longest)


def modules_bytes(units: int, rank: int, dim: int) -> int:
    """What `new_modules` holds, in float32 and int16, and the scratch space of two threads."""
    size, lanes = round_up(dim, SPAN), round_up(round_up(units, WIDTH) * rank, PANEL)
    return size * (4 * units * rank + 2 * lanes) + 2 * (4 * (BLOCK + 1) * lanes + 6 * _USUAL_LENGTH * size)


def offsets_of(samples: Samples) -> Integers:
    """Where each episode starts, in the one form for which the kernels are compiled."""
    return read_only(np.array(samples.row_offsets(), np.int64))


class SubspaceSpace(Space):
    """The root of the mean share of a sample's energy that lies outside a subspace.

    Silent samples take no part, and an episode with no others is at distance 1 from all.
    """

    extras = ("energy", "coefficients")

    def __init__(self, codebook: Codebook) -> None:
        super().__init__(codebook)
        if not is_orthonormal(codebook.bases):
            raise BadRequest("bases must have orthonormal rows")

    @staticmethod
    def full_bytes(units: int, rank: int, dim: int) -> int:
        """Of the codebook, and its search."""
        return 8 * units * (rank * dim + 3) + modules_bytes(units, rank, dim)

    @cached_property
    def _modules(self) -> Modules:
        return new_modules(self.codebook.bases, self.codebook.center)

    @cached_property
    def _scratch(self) -> ThreadScratch:
        return ThreadScratch(self._modules)

    def match(self, samples: Samples, excluded: Integers | None = None) -> Matches:
        codes, distances = self._search(samples, _NO_CODES if excluded is None else excluded, _NO_ENERGIES)
        return codes, distances, self.novelty(distances)

    def explain(self, extra: str, samples: Samples, codes: Integers) -> Floats | list[Floats]:
        if extra == "energy":
            energies = _new_answer(samples.count, self.codebook.units, "energy")
            self._search(samples, _NO_CODES, energies)
            return energies
        bases, offsets = self.codebook.bases, samples.row_offsets()
        coefficients = np.zeros((len(samples.values), bases.shape[1] + 1))
        for code, rows in _rows_by_code(codes, offsets):
            x = samples.values[rows].astype(np.float64, copy=False)
            means = x.mean(1) if self.codebook.center else np.zeros(len(x))
            # Unlike a matrix product, einsum gives a row the same bits in any batch.
            coefficients[rows, :-1] = np.einsum("nd,kd->nk", x - means[:, None], bases[code])
            coefficients[rows, -1] = means
        return _split(coefficients, offsets)

    def decode(self, codes: Integers, coefficients: Any) -> Floats | list[Floats]:
        given = self._read_coefficients(codes, coefficients)
        values, offsets = given.values.astype(np.float64, copy=False), given.row_offsets()
        x = _new_answer(len(values), self.codebook.dim, "x")
        for code, rows in _rows_by_code(codes.reshape(-1), offsets):
            rebuilt = np.einsum("nk,kd->nd", values[rows, :-1], self.codebook.bases[code])
            x[rows] = rebuilt + values[rows, -1:] if code >= 0 else np.nan
        return _split(x, offsets) if codes.ndim else x

    def _search(self, samples: Samples, excluded: Integers, energies: Floats) -> tuple[Integers, Floats]:
        x, offsets, count = any_floats(samples.values), offsets_of(samples), samples.count
        codes, distances, rows = np.empty(count, np.int64), np.empty(count), len(samples.values)

        def search(start: int, stop: int) -> Any:
            part, edges = slice(start, stop), offsets[start : stop + 1]
            scratch = self._scratch.scratch_for(edges)
            answers = codes[part], distances[part], energies[part]
            return run(search_subspaces, self._modules, scratch, x, edges, excluded[part], *answers)

        if count and not all(in_parts(search, count, self._modules.bases.size * rows // count)):
            require_in_range(samples)
            require_suitable(samples, self.codebook.kind)
        return codes, distances

    def _read_coefficients(self, codes: Integers, coefficients: Any) -> Samples:
        if coefficients is None:
            raise BadRequest('an assom decodes a code with its coefficients; encode with "coefficients"')
        try:
            if not codes.ndim:
                coefficients = [coefficients]
            elif not (is_packed(coefficients) or isinstance(coefficients, list | tuple | np.ndarray)):
                raise BadRequest("episodes must be a list with a 2-D array for each code")
            given = require_numbers(as_samples(episodes=coefficients))
        except BadRequest as error:
            raise BadRequest(error.message.replace("episodes", "coefficients")) from None
        columns = self.codebook.bases.shape[1] + 1
        if given.count != codes.size:
            raise BadRequest(f"coefficients has {given.count} episodes for {codes.size} codes")
        if given.count and given.values.shape[1] != columns:
            raise BadRequest(
                f"coefficients has {given.values.shape[1]} values a sample; this version needs {columns}: "
                "one for each basis vector, and the mean"
            )
        if not (np.abs(given.values) < np.float64(1e100)).all():
            raise BadRequest("coefficients must be finite")
        return given


def _new_answer(rows: int, columns: int, name: str) -> Floats:
    if rows * columns > _MAX_VALUES:
        raise TooLarge(
            f"{name} would have {rows * columns} values; the limit is {_MAX_VALUES}, so send fewer"
        )
    return np.empty((rows, columns))


def _rows_by_code(codes: Integers, offsets: Integers) -> Iterator[tuple[int, Integers]]:
    """Each code that occurs, with the rows of its episodes."""
    by_row = np.repeat(codes, np.diff(offsets))
    order = np.argsort(by_row, kind="stable")
    used, starts = np.unique(by_row[order], return_index=True)
    return zip(used.tolist(), _split(order, np.append(starts, len(order))), strict=True)


def _split(rows: Array, offsets: Integers) -> list[Array]:
    return [rows[start:stop] for start, stop in pairwise(offsets.tolist())]
