"""What the commands share: their common options, and how they report."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from vicinity_desktop.errors import SlideError, VicinityError
from vicinity_desktop.progress import Monitor, Progress

Slides = Annotated[
    list[Path], typer.Argument(metavar="SLIDE...", help="Slides, or folders of slides.", show_default=False)
]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Mpp = Annotated[
    float | None, typer.Option(help="The slides' resolution in µm per pixel, where the file lacks it or is wrong.")
]
DeviceName = Annotated[str, typer.Option("--device", help="auto, cpu, cuda or cuda:N.")]
ModelName = Annotated[str, typer.Option("--model", help="A model file, or 'starter'.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def say(text: str) -> None:
    """To standard error, which leaves standard output to results."""
    print(text, file=sys.stderr, flush=True)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


@contextmanager
def watching(title: str = "") -> Iterator[Monitor]:
    """A progress bar on a terminal. In a log, a line every ten seconds."""
    prefix = f"{title}: " if title else ""
    if not sys.stderr.isatty():
        yield Monitor(_logger(prefix), say)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
    with bars.Progress(*columns, bars.TimeRemainingColumn(), console=Console(stderr=True), transient=True) as display:
        task = display.add_task(prefix, total=None)

        def show(now: Progress) -> None:
            display.update(task, description=prefix + now.stage, completed=now.done, total=now.total or None)

        yield Monitor(show, say)


def _logger(prefix: str) -> Callable[[Progress], None]:

    last = time.monotonic()

    def log(now: Progress) -> None:
        nonlocal last
        if now.total and time.monotonic() - last > 10:
            last = time.monotonic()
            say(f"{prefix}{now.stage}: {now.done / now.total:.0%}")

    return log


def for_each_slide(arguments: Sequence[Path], work: Callable[[Path, bool], None]) -> None:
    """Call `work(path, shares_its_name)`. A bad slide is reported, the rest go on, and the exit status says so."""
    from vicinity_desktop.slides.formats import slides_in

    paths: dict[Path, Path] = {}
    for argument in arguments:
        found = slides_in(argument) if argument.is_dir() else [argument]
        if not found:
            raise SlideError(f"{argument}: this folder holds no slides. Name the folder that they are directly in.")
        paths |= {path.resolve(): path for path in found}
    stems, failed = Counter(path.stem.casefold() for path in paths.values()), False
    for path in paths.values():
        try:
            work(path, stems[path.stem.casefold()] > 1)
        except VicinityError as error:
            say(f"Error: {error}")
            failed = True
    if failed:
        raise typer.Exit(1)
