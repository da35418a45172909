"""Train a model, or adapt one to a new domain."""

import argparse

from . import options
from .training.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options]"
    options.add_options(parser, Settings)
    parser.add_argument("--config", type=options.path, help="YAML file of these settings; the command line wins")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from_file = options.read_options(Settings, arguments.config) if arguments.config else {}
    settings = Settings(**from_file | options.given_options(Settings, arguments))

    # Commands import PyTorch only once they run, so that --help and mistyped options answer at once.
    from .console import messages, results
    from .training import demo, ranks
    from .training.run import run as train
    from .training.stopping import Stopped

    with ranks.joined(settings.device) as team:
        settings = settings.with_defaults(out=team.from_first(settings.with_out).out)  # a default comes from a clock
        try:
            if settings.names_no_data:
                demo.run_demo(settings, team)
            elif scores := train(settings, team):
                results.print(scores.as_table())
        except Stopped:
            messages.print(f"Stopped. To carry on, repeat the command with --out {settings.out}")
            raise


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("segfast.train", description=__doc__, allow_abbrev=False)
    configure(parser)
    options.run_command(parser, argv)


if __name__ == "__main__":
    main()
