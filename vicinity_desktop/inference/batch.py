"""Many slides, each from its file to its GeoJSON, by one function that runs here or on a cluster's worker."""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from vicinity_desktop.annotations.document import Document, open_slide
from vicinity_desktop.errors import Cancelled, OutputError, StoreError, VicinityError
from vicinity_desktop.faults import explain_unexpected
from vicinity_desktop.files import already_exists, check_writable, csv_bytes, write_atomically
from vicinity_desktop.inference import outlining
from vicinity_desktop.inference.preannotation import adopt_proposals, proposals_as_geojson, run_name
from vicinity_desktop.inference.segmentation import DEFAULT_MIN_AREA_UM2, Request, Segmenter, shared_segmenter
from vicinity_desktop.networks.card import ModelFile
from vicinity_desktop.progress import UNWATCHED, Monitor
from vicinity_desktop.slides.slide import Slide

SUMMARY = "summary.csv"
_RECEIPTS = ".vicinity"
_SUMMARY_COLUMNS = ["slide", "status", "output", "model", "regions", "note"]
_one_at_a_time = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Batch:
    folder: Path
    model: ModelFile
    mpp: float | None = None
    device: str = "auto"
    float32: bool = False
    min_area_um2: float = DEFAULT_MIN_AREA_UM2
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class Outcome:
    slide: str
    """The file's name."""
    status: Literal["complete", "no tissue", "failed"]
    output: str = ""
    model: str = ""
    regions: int = 0
    mm2: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What was said along the way. For a failure, the last is its cause."""
    skipped: bool = False


def sharing_a_name(paths: Sequence[Path]) -> list[bool]:
    stems = Counter(path.stem.casefold() for path in paths)
    return [stems[path.stem.casefold()] > 1 for path in paths]


def geojson_path(slide: Slide, folder: Path, shares_name: bool = False) -> Path:
    return folder / f"{slide.path.stem}{f'-{slide.fingerprint[:8]}' if shares_name else ''}.geojson"


def segment_file(batch: Batch, path: Path, shares_name: bool, monitor: Monitor = UNWATCHED) -> Outcome:
    """Raises nothing but `Cancelled`. A process loads the network once, and gives each slide all of its cores."""
    notes: list[str] = []
    try:
        with _one_at_a_time, open_slide(path, mpp=batch.mpp) as slide:
            if batch.mpp and slide.file_mpp and abs(batch.mpp / slide.file_mpp - 1) > 0.05:
                notes.append(f"{path}: taken as {batch.mpp:g} µm/px, although the file says {slide.file_mpp:.4g}.")
            target = geojson_path(slide, batch.folder, shares_name)
            return _segment(batch, slide, target, replace(monitor, notice=notes.append), notes)
    except Cancelled:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, VicinityError) else f"{path}: {explain_unexpected(error)}"
        return Outcome(slide=path.name, status="failed", notes=[*notes, cause])


def _segment(batch: Batch, slide: Slide, target: Path, monitor: Monitor, notes: list[str]) -> Outcome:
    slide.require_mpp()
    segmenter = shared_segmenter(batch.model, device=batch.device, float32=batch.float32)
    request, receipt = Request(min_area_um2=batch.min_area_um2), target.parent / _RECEIPTS / f"{target.name}.json"
    run = [slide.fingerprint, *run_name(segmenter, slide, request), batch.float32, outlining.VERSION]
    check_writable(target, overwrite=True)
    earlier_run, outcome = _vouched_for(target, receipt)
    if outcome and outcome.regions and earlier_run[:2] != run[:2] and not batch.overwrite:
        raise already_exists(target)  # now, rather than after the run
    with Document(slide.fingerprint) as document:
        try:
            document.refresh()
        except StoreError as error:
            document.save_error = error
        if note := document.take_recovery_note():
            monitor.notice(note)
        if outcome and earlier_run == run:
            adopt_proposals(segmenter, slide, document, request, target)
            return replace(outcome, slide=slide.path.name, notes=notes, skipped=True)
        result = proposals_as_geojson(segmenter, slide, document, batch.min_area_um2, monitor)
    if document.save_error:
        monitor.notice(f"The window will not have these proposals. {document.save_error}")
    write_atomically(target, result.content, overwrite=batch.overwrite)
    outcome = Outcome(
        slide=slide.path.name,
        status="complete" if result.regions else "no tissue",
        output=target.name,
        model=batch.model.label,
        regions=result.regions,
        mm2=result.mm2,
        notes=notes,
    )
    if not result.has_gaps:  # the next run tries those again
        stored = {
            "run": run,
            "sha256": hashlib.sha256(result.content).hexdigest(),
            "outcome": asdict(replace(outcome, notes=[])),
        }
        write_atomically(receipt, json.dumps(stored).encode(), overwrite=True)
    return outcome


def _vouched_for(target: Path, receipt: Path) -> tuple[list[object], Outcome | None]:
    """The run that wrote a file, and its outcome, if the file is still as it was written."""
    with suppress(OSError, ValueError, KeyError, TypeError), target.open("rb") as file:
        stored = json.loads(receipt.read_bytes())
        if hashlib.file_digest(file, "sha256").hexdigest() == stored["sha256"]:
            return stored["run"], Outcome(**stored["outcome"])
    return [], None


def take_home(batch: Batch, path: Path, outcome: Outcome) -> None:
    """Store for this computer's window what a worker elsewhere has written."""
    with open_slide(path, mpp=batch.mpp) as slide, Document.open(slide.fingerprint) as document:
        request = Request(min_area_um2=batch.min_area_um2)
        adopt_proposals(Segmenter(batch.model), slide, document, request, batch.folder / outcome.output)


def write_summary(batch: Batch, outcomes: Sequence[Outcome]) -> bool:
    """This run's slides, then those of earlier runs whose files are still in the folder.

    Returns False if a file of someone else's is in the way.
    """
    path, written = batch.folder / SUMMARY, {outcome.output for outcome in outcomes}
    receipts = sorted((batch.folder / _RECEIPTS).glob("*.json"))
    earlier = (_vouched_for(batch.folder / each.stem, each)[1] for each in receipts if each.stem not in written)
    failed = {outcome.slide for outcome in outcomes if outcome.status == "failed"}
    listed = [*outcomes, *(outcome for outcome in earlier if outcome and outcome.slide not in failed)]
    names = list(dict.fromkeys([t.name for t in batch.model.card.tissue_classes] + [n for o in listed for n in o.mm2]))
    rows = [
        [
            *(o.slide, o.status, o.output, o.model, "" if o.status == "failed" else o.regions),
            " ".join(note[note.find(o.slide) :] if o.slide in note else note for note in o.notes),
            *(round(o.mm2[name], 6) if name in o.mm2 else "" for name in names),
        ]
        for o in listed
    ]
    content = csv_bytes([[*_SUMMARY_COLUMNS, *(f"{name} mm2" for name in names)], *rows])
    try:
        ours = not path.exists() or path.read_bytes().startswith(csv_bytes([_SUMMARY_COLUMNS]).rstrip())
    except OSError as error:
        raise OutputError(f"{path}: cannot be read ({error.strerror}). Move it away.") from error
    if ours or batch.overwrite:
        write_atomically(path, content, overwrite=True)
    return ours or batch.overwrite
