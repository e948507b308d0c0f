"""The page, which `report --html` writes as one file and `probe serve` keeps up to date.

`content` says what is on it, and `render` fills the templates in `assets/`.
"""
