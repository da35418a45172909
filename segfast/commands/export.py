"""Write a model for ONNX runtimes, for transformers, or for DAFormer's code."""

import argparse

from ..options import path

FORMATS = ("onnx", "transformers", "daformer")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="The model is a run folder, a checkpoint or a name on the Hugging Face hub.")
    parser.add_argument("--format", choices=FORMATS, required=True, help="Write the model in this format.")
    parser.add_argument(
        "--out", type=path, required=True, help="Write this new file, or for transformers this new folder."
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from ..console import messages
    from ..exporting.formats import export

    error = export(arguments.model, arguments.out, arguments.format)
    messages.print(f"Wrote {arguments.out}. Its logits are the model's, to {error:.0e} of the largest.")
