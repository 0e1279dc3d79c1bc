"""Files from outside the package that its commands need."""

from pathlib import Path


def shipped(name: str) -> Path:
    """A wheel carries them in `_shipped`; an editable install reads them from the checkout."""
    package = Path(__file__).parents[1]
    return (package / "_shipped" if (package / "_shipped").is_dir() else package.parent) / name
