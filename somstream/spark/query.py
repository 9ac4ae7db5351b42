"""The plan of the query. Only this file uses pyspark."""

from collections.abc import Iterator
from typing import Any

from pyspark.sql import DataFrame, types
from pyspark.sql import functions as sql

from somstream.models import Model
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import listed
from somstream.spark.events import FIELDS, KEY, OF_SKIPPED, TIMES
from somstream.spark.groups import TIME, feature_column, follow_group
from somstream.spark.rows import OUTCOMES
from somstream.spark.template import Template, feature_columns

_TEXT = (types.StringType, types.CharType, types.VarcharType)
_KEYS = (*_TEXT, types.IntegralType)
_TIMES = (types.TimestampType, types.TimestampNTZType, types.NumericType)
_FEATURES = (*_TEXT, types.NumericType, types.BooleanType)
_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"


def monitored(model: Model, stream: Any, by: str, time: str, skipped: bool, name: str) -> Any:
    if not (isinstance(stream, DataFrame) and stream.isStreaming):
        raise BadRequest("stream must be a streaming DataFrame of Spark's, such as spark.readStream gives")
    key_type = _type_of(stream, by, _KEYS, "by", "text or integers; cast it, or join several into one")
    time_type = _type_of(stream, time, _TIMES, "time", "timestamps or Unix seconds; see try_to_timestamp")
    fields = [field for field in FIELDS if skipped or field not in OF_SKIPPED]
    if by == time:
        raise BadRequest(f"by and time are both {by!r}")
    if by.lower() in fields:
        raise BadRequest(f"by is {by!r}, which is also a field of the events; use withColumnRenamed")
    is_text = {
        feature: isinstance(
            _type_of(stream, feature, _FEATURES, "a feature", "numbers, booleans or text; cast or drop it"),
            _TEXT,
        )
        for feature in feature_columns(model, [each for each in stream.columns if each not in (by, time)])
    }
    template = Template(model, is_text)

    def follow(keys: Any, chunks: Any, state: Any) -> Iterator[Any]:
        return follow_group(template, keys, chunks, state)

    # Text that is not UTF-8 would stop the job on its way to Python. Keys have one type in a checkpoint.
    has_text_key = isinstance(key_type, _TEXT)
    key = sql.try_validate_utf8(_column(by).cast("string")) if has_text_key else _column(by).cast("long")
    features = [
        sql.make_valid_utf8(_column(each).cast("string")) if has_text else _column(each).cast("double")
        for each, has_text in is_text.items()
    ]
    rows = stream.select(
        key.alias(KEY),
        to_seconds(_column(time), time_type).alias(TIME),
        *(feature.alias(feature_column(place)) for place, feature in enumerate(features)),
    )
    schema = {KEY: "string" if has_text_key else "long"} | FIELDS
    events = rows.groupBy(KEY).applyInPandasWithState(
        follow,
        ", ".join(f"`{each}` {kind}" for each, kind in schema.items()),
        "state binary",
        "append",
        "NoTimeout",
    )
    events = events.observe(name, *_counts())
    return (events if skipped else events.where(sql.col("event") != "skipped")).select(
        (sql.col(KEY) if has_text_key else sql.col(KEY).cast(key_type)).alias(by),
        *(from_seconds(sql.col(each), time_type).alias(each) if each in TIMES else each for each in fields),
    )


def _type_of(stream: Any, column: str, allowed: tuple[type, ...], role: str, needs: str) -> Any:
    if not isinstance(column, str) or column not in stream.columns:
        raise BadRequest(f"{role} must name a column; {column!r} is not among {listed(stream.columns)}")
    if stream.columns.count(column) > 1:
        raise BadRequest(f"the stream has several columns named {column!r}")
    if not isinstance(found := stream.schema[column].dataType, allowed):
        raise BadRequest(f"the column {column!r} is {found.simpleString():.60}, and {role} takes {needs}")
    return found


def _column(name: str) -> Any:
    """Quoted, since a dot would mean a field of a struct."""
    return sql.col("`" + name.replace("`", "``") + "`")


def to_seconds(time: Any, kind: Any) -> Any:
    """Without the session's time zone, in which an hour may come twice. A time with no zone is UTC."""
    if isinstance(kind, types.TimestampNTZType):
        return (time - sql.expr(_EPOCH)).cast("decimal(20, 6)").cast("double")
    return sql.unix_micros(time) / 1e6 if isinstance(kind, types.TimestampType) else time.cast("double")


def from_seconds(seconds: Any, kind: Any) -> Any:
    if isinstance(kind, types.NumericType):
        return seconds
    exact = seconds.cast("decimal(18, 6)")
    if isinstance(kind, types.TimestampNTZType):
        return sql.expr(_EPOCH) + sql.make_dt_interval(secs=exact)
    return sql.timestamp_micros((exact * 1_000_000).cast("long"))


def _counts() -> list[Any]:
    """Only a `skipped` event has `rows` and an `error`."""
    rows, outcome = sql.col("rows"), sql.col("outcome")
    key = sql.concat(sql.col(KEY).cast("string"), sql.lit(": "))
    example = sql.min(sql.concat(sql.coalesce(key, sql.lit("")), sql.col("error")))
    return [
        *(
            sql.coalesce(sql.sum(sql.when(outcome == each, rows)), sql.lit(0)).alias(each)
            for each in OUTCOMES
        ),
        example.alias("example"),
    ]
