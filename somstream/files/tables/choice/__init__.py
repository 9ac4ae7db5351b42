"""Which columns go to a model, and as what.

`roles` judges each column by its first cells, `survey` adds what the `flags` say, and `selection` chooses
for one model, with `hints` at what else the user may have meant.
"""
