"""What the live page and the report share: their files, and the JSON that those draw."""
