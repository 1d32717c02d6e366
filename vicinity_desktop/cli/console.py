"""What the commands share: their common options, and how they report."""

import json
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from vicinity_desktop.errors import SlideError, VicinityError
from vicinity_desktop.inference.batch import sharing_a_name
from vicinity_desktop.progress import Monitor, Progress
from vicinity_desktop.slides.formats import slides_in

Slides = Annotated[
    list[Path], typer.Argument(metavar="SLIDE...", help="Slides, or folders of slides.", show_default=False)
]
OutputFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
OutputModel = Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Of the split and of all other chance.")]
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


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table with its first column to the left and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)]) for name, *cells in rows
    )


@contextmanager
def stopping_gently(monitor: Monitor) -> Iterator[None]:
    """The first Ctrl+C, or a cluster's request to end, cancels the work, which can then keep what it has done."""

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        monitor.cancel.set()
        restore()

    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        restore()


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
            display.update(task, description=prefix + _stage(now), completed=now.done, total=now.total or None)

        yield Monitor(show, say)


def _stage(now: Progress) -> str:
    return ", ".join([now.stage, *(f"{name} {value:.2f}" for name, value in now.values.items())])


def _logger(prefix: str) -> Callable[[Progress], None]:
    last = time.monotonic()

    def log(now: Progress) -> None:
        nonlocal last
        if now.total and time.monotonic() - last > 10:
            last = time.monotonic()
            say(f"{prefix}{_stage(now)}: {now.done / now.total:.0%}")

    return log


def slides_named(arguments: Sequence[Path]) -> list[Path]:
    """Each slide once, with folders opened."""
    paths: dict[Path, Path] = {}
    for argument in arguments:
        found = slides_in(argument) if argument.is_dir() else [argument]
        if not found:
            raise SlideError(f"{argument}: this folder holds no slides. Name the folder that they are directly in.")
        paths |= {path.resolve(): path for path in found}
    return list(paths.values())


def for_each_slide(paths: Sequence[Path], work: Callable[[Path, bool], None]) -> bool:
    """Call `work(path, shares_its_name)`. A bad slide is reported and the rest go on. Returns whether all went well."""
    all_done = True
    for path, shares_name in zip(paths, sharing_a_name(paths), strict=True):
        try:
            work(path, shares_name)
        except VicinityError as error:
            say(f"Error: {error}")
            all_done = False
    return all_done
