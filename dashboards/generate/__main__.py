from pathlib import Path

from .files import render

for name, text in render().items():
    (Path(__file__).parents[1] / name).write_text(text, encoding="utf-8", newline="\n")
