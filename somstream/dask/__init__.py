"""Fitting and answering over Dask arrays and DataFrames, on the caller's own cluster."""

from somstream.dask.answers import classify, encode
from somstream.dask.fitting import fit
from somstream.dask.fleet import fit_groups

__all__ = ["classify", "encode", "fit", "fit_groups"]
