"""What `configure` does to a model's features."""

from dataclasses import replace

from somstream.models.features.layout import Layout
from somstream.protocol.errors import BadRequest
from somstream.protocol.options import PointOptions, by_index


def reconfigured(layout: Layout, options: PointOptions) -> Layout:
    """The layout under changed options. An added feature has no column until it has had a value."""
    count, names = options.dim or 0, options.features
    declared = by_index(options.types, "types", names, count)
    for feature, kind in declared.items():
        if feature < layout.count and layout.types.get(feature) != kind:
            raise BadRequest(
                f"option types cannot change feature {layout.key(feature)!r}, which the model has already; "
                "make a new model"
            )
    return replace(
        layout,
        count=count,
        names=names,
        types={**layout.types, **declared},
        missing=by_index(options.missing, "missing", names, count),
        parts=layout.all_parts if count > layout.count else layout.parts,
        inferred=layout.inferred.difference(declared),
        blank=layout.blank.union(range(layout.count, count)).difference(declared),
    )
