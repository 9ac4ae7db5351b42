"""The reader of users' tables, which needs pandas. Start at `table`.

`formats` picks a reader, which gives a `source.Source`: blocks of cells under column names. `tags` joins
single readings into rows, `choice` picks the columns for a model, `rows` turns their cells into samples, and
`signals` cuts those of a recording.
"""
