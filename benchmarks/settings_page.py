"""The table of docs/settings.md, from the same fields as `--help`."""

from segfast.training.recipes import OPTIONS


def tables():
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for field in OPTIONS.values():
        meaning, _, default = field.metadata["help"].partition(" (default: ")
        if not default and field.default not in (None, ()):
            default = "off" if field.default is False else f"`{field.default}`"
        rows.append(f"| `--{field.name.replace('_', '-')}` | {default.removesuffix(')')} | {meaning} |")
    return {"settings": "\n".join(rows)}
