"""The reader of users' tables, which needs pandas. Start at `table`.

`formats` picks a reader, which gives a `source.Source`: blocks of cells under column names. `selection`
chooses the columns for a model, `rows` turns their cells into numbers, and `signals` makes episodes.
"""
