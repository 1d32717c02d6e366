"""The `vicinity` command."""

import io
import sys
from importlib.metadata import version

import typer

from vicinity_desktop.cli import annotations, cohorts, learning, slides
from vicinity_desktop.cli.console import say
from vicinity_desktop.errors import Cancelled, VicinityError
from vicinity_desktop.faults import explain_unexpected
from vicinity_desktop.workers import hide_triton

_COMMANDS = (
    slides.demo,
    slides.info,
    slides.segment,
    annotations.export,
    annotations.convert,
    learning.train,
    learning.evaluate,
    learning.teach,
    cohorts.train_classifier,
    cohorts.classify,
)
_WINDOW = "open"

app = typer.Typer(
    help="Pre-annotate whole-slide images, correct the outlines, and export them to QuPath.\n\n"
    "'vicinity [SLIDE...]' opens the window.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(_WINDOW, hidden=True)(slides.open_window)
for command in _COMMANDS:
    app.command()(command)


def run(arguments: list[str]) -> int:
    """Returns the exit status."""
    if arguments == ["--version"]:
        print(version("vicinity-desktop"))
        return 0
    if not arguments or arguments[0] not in (
        "-h",
        "--help",
        *(command.__name__.replace("_", "-") for command in _COMMANDS),
    ):
        arguments = [_WINDOW, *arguments]
    try:
        return app(arguments, prog_name="vicinity", standalone_mode=False) or 0
    except VicinityError as error:
        say(f"Error: {error}")
        return 1
    except Cancelled:
        say("Stopped. The same command goes on from here.")
        return 130
    except typer.TyperException as error:
        say(f"Error: {error.format_message()} See 'vicinity {f'{arguments[0]} ' * (arguments[0] != _WINDOW)}--help'.")
        return 2
    except Exception as error:
        say(f"Error: {explain_unexpected(error)}")
        return 1


def main() -> None:
    hide_triton()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may hold letters that the terminal lacks
    sys.exit(run(sys.argv[1:]))
