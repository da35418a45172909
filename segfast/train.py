"""`python -m segfast.train`, which torchrun needs. It is `segfast train`."""

import argparse

from .commands import train
from .commands.parsing import run_command


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("segfast.train", description=train.__doc__, allow_abbrev=False)
    train.configure(parser)
    run_command(parser, argv)


if __name__ == "__main__":
    main()
