"""The table of docs/settings.md, from the same fields as `--help`."""

from dataclasses import fields

from segfast.training.settings import Settings


def tables():
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for field in fields(Settings):
        meaning, _, default = field.metadata["help"].partition(" (default: ")
        if field.default is not None:
            default = "off" if field.default is False else f"`{field.default}`"
        rows.append(f"| `--{field.name.replace('_', '-')}` | {default.removesuffix(')')} | {meaning} |")
    return {"settings": "\n".join(rows)}
