"""Write a model for ONNX runtimes, for transformers, or for DAFormer's code."""

import argparse

from ..options import path

FORMATS = ("onnx", "transformers", "daformer")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="run folder, checkpoint or hub name")
    parser.add_argument("--format", choices=FORMATS, required=True)
    parser.add_argument("--out", type=path, required=True, help="a new file, or for transformers a new folder")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ..console import messages
    from ..exporting.formats import export

    error = export(arguments.model, arguments.out, arguments.format)
    messages.print(f"Wrote {arguments.out}. Its logits are the model's, to {error:.0e} of the largest.")
