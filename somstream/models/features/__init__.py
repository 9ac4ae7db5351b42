"""The user's features, which may be angles or categories, and the columns that a rule learns for them."""
