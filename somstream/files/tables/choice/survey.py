"""What a table's first rows and the flags say of its columns, whichever model they go to."""

from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import pandas as pd

from somstream.files.columns.clock import Clock, find_clock
from somstream.files.tables.cells import NumberForm
from somstream.files.tables.choice.flags import TableOptions
from somstream.files.tables.choice.roles import Role, fields_among, first_numbers, roles_of
from somstream.files.tables.source import Source, find_column, find_columns, same_name, unnamed
from somstream.protocol.arrays import Floats
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import listed


class Survey:
    def __init__(self, cells: pd.DataFrame, source: Source, options: TableOptions, whole: bool) -> None:
        """`cells` are all the table's rows if `whole`."""
        self.cells, self.source, self.options, self.whole = cells, source, options, whole
        self.label = self._label()
        self.set_aside = dict.fromkeys(self.named_in(options.ignore, "--ignore"), "ignored")
        """The columns that flags keep from the model, each with the reason."""
        if options.model_column:
            model = find_column(list(cells.columns), options.model_column, "--model-column")
            self.set_aside[model] = "names the model"
            cells = cells.iloc[cells[model].factorize()[0].argsort(kind="stable")]  # Each has its own clock.
        self.set_aside |= {name: "labels" for name in (source.label, self.label) if name}
        self.missing: dict[str, tuple[str, ...]] = {}
        for given, text in options.missing_in:
            for name in self.named_in((given,), "--missing"):
                self.missing[name] = (*self.missing.get(name, ()), text)
        self.types = dict.fromkeys(self.named_in(options.category, "--category"), "category")
        self.types |= dict.fromkeys(self.named_in(options.angle, "--angle"), "angle")
        self.counters = self.named_in(options.counter, "--counter")
        self.kept = self.named_in(options.keep, "--keep")
        self._times = self.named_in(options.time, "--time")
        others = [name for name in cells.columns if name not in self.set_aside]
        self.roles = dict.fromkeys(others, Role.NUMBER)
        # Recordings and SOM_PAK files say themselves that every column is a reading.
        if not (source.sample_rate or source.label):
            cells = cells[others]
            for name in set(self.missing) & set(others):
                cells[name] = cells[name].mask(cells[name].isin(self.missing[name]))
            self.roles = roles_of(cells, source.notation)
        self.roles |= {name: Role.NUMBER for name in (*self.types, *self.counters) if name in self.roles}
        self.roles |= {name: Role.TIME for name in self._times if name in self.roles}

    def named_in(self, given: tuple[str, ...], flag: str) -> list[str]:
        names = list(self.cells.columns)
        if self.source.sparse and (flag == "--ignore" or self.options.model_column):
            # The key may be on other lines than these.
            given = tuple(key for text in given for key in text.split(",") if same_name(names, key))
        return find_columns(names, given, flag)

    def having(self, *roles: Role) -> list[str]:
        return [name for name, role in self.roles.items() if role in roles]

    def form(self, name: str) -> NumberForm:
        usual = self.source.notation
        notation = replace(usual, missing=(*usual.missing, *self.missing.get(name, ())))
        return NumberForm.of(self.cells.get(name, pd.Series()), notation)

    def new_clock(self) -> Clock | None:
        """A clock for one model's rows, if they have times."""
        return deepcopy(self._clock)

    @cached_property
    def times(self) -> Floats | None:
        """Of `cells`, if a column might tell series apart. Day and month may be swapped, as that still shows
        the times that repeat.
        """
        others = self.having(Role.TEXT, Role.ID, Role.NUMBER)
        if all(self.cells[name].dtype.kind == "f" for name in others) or (clock := self.new_clock()) is None:
            return None
        del clock.formats[1:]
        return clock.read(self.cells)

    @cached_property
    def _clock(self) -> Clock | None:
        cells, options = self.cells[self._times or self.having(Role.TIME)], self.options
        fields = fields_among(
            {
                name: first_numbers(cells[name], self.source.notation)
                for name in cells.columns
                if len(cells.columns) > 1
            },
            has_clock=True,
        )
        try:
            clock = find_clock(cells, fields, options.time_format, options.timezone, bool(self._times))
        except ValueError as error:
            raise BadRequest(f"--time-format: {error}") from None
        if clock is None and (self._times or options.time_format):
            if not len(cells.columns):
                raise BadRequest("it has no column of times; name one with --time")
            example = " ".join(map(str, cells.iloc[0]))
            raise BadRequest(
                f"{example!r:.60} in {listed(list(cells.columns))} is not a time in "
                + (f"--time-format {options.time_format!r}" if options.time_format else "a known format")
                + "; give --time-format, such as '%d/%m/%Y %H:%M'"
            )
        return clock

    def _label(self) -> str | None:
        names = list(self.cells.columns)
        if not self.options.label:
            return self.source.label
        # A separator at the end of each line makes no column to count from.
        while len(names) > 1 and self.cells[names[-1]].isna().all():
            if names[-1] != unnamed(len(names) - 1) and self.source.named:
                break
            names.pop()
        return find_column(names, self.options.label, "--label")
