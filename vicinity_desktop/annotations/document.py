"""A slide's annotations as they are worked on: every change is stored at once, and can be undone."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import shapely

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.annotations.content import Content, Pieces
from vicinity_desktop.annotations.draft import Draft, pieces_in, with_changes
from vicinity_desktop.annotations.pieces import cell_box, cut
from vicinity_desktop.annotations.proposals import Tile, sheet
from vicinity_desktop.annotations.shapes import union
from vicinity_desktop.annotations.store import MARKS, RECOVERY, Key, Layer, Store, store_path
from vicinity_desktop.errors import DamagedStoreError, StoreError
from vicinity_desktop.slides.grid import Cell
from vicinity_desktop.slides.slide import Slide

_UNDO_STEPS = 500


@dataclass(frozen=True, eq=False)
class _Step:
    """What to put back. It shares its shapes with the content, so it costs only what the edit touched."""

    label: str
    cells: dict[Key, Pieces]
    classes: tuple[TissueClass, ...] | None


def open_slide(path: Path | str, *, mpp: float | None = None) -> Slide:
    """A slide at the resolution given here, or else the one a person once stated for it, or else its own."""
    slide = Slide(path, mpp=mpp)
    # Whoever needs the annotations will be told of a fault in them.
    with closing(Store(store_path(slide.fingerprint))) as store, suppress(StoreError):
        try:
            stated = store.setting("mpp")
        except DamagedStoreError:
            store.recover(from_backup=True)
            stated = store.setting("mpp")
        if mpp is None and stated:
            slide.state_mpp(stated)
    return slide


class Document:
    """Any thread may change it, and `content` can be read at any time without waiting.

    A change that cannot be stored is kept all the same, is named by `save_error`, and is stored with the next one.
    """

    def __init__(self, fingerprint: str) -> None:
        self.content = Content(fingerprint)
        self.settings: dict[str, Any] = {}
        self.save_error: StoreError | None = None
        self._store = Store(store_path(fingerprint))
        self._damaged = False
        self._lock = threading.Lock()
        self._undo: deque[_Step] = deque(maxlen=_UNDO_STEPS)
        self._redo: deque[_Step] = deque()
        self._unsaved_cells: dict[Key, Pieces] = {}
        self._unsaved_settings: dict[str, Any] = {}

    @classmethod
    def open(cls, fingerprint: str) -> Self:
        document = cls(fingerprint)
        try:
            document.refresh()
        except StoreError:
            document.close()
            raise
        return document

    @property
    def undo_label(self) -> str | None:
        return next((step.label for step in reversed(self._undo.copy())), None)

    @property
    def last_step(self) -> object:
        """Stands for the edit that undo would take back."""
        return next(reversed(self._undo.copy()), None)

    @property
    def redo_label(self) -> str | None:
        return next((step.label for step in reversed(self._redo.copy())), None)

    def refresh(self) -> None:
        """Take in what other windows and commands have stored."""
        with self._lock:
            self._catch_up(to_write=False)
        if self._unsaved_cells:
            self.edit(None, lambda _: None)

    def take_recovery_note(self) -> str | None:
        """What a person should be told, once, after a damaged store was set aside."""
        if note := self.settings.get(RECOVERY):
            self.remember(RECOVERY, None)
        return note

    def _catch_up(self, *, to_write: bool) -> None:
        try:
            if self._damaged:  # in a part that only writing touches
                raise DamagedStoreError
            self._take_in(to_write)
        except DamagedStoreError:
            self._damaged = False
            # What is here is newer than any backup.
            self._store.recover(from_backup=not self.content.cells and not self.content.marks)
            layers: tuple[Layer, ...] = ("person", "model")
            keys = [MARKS, *((layer, cell) for cell in self.content.cells for layer in layers)]
            self._unsaved_cells = {key: pieces for key in keys if (pieces := pieces_in(self.content, key))}
            self._unsaved_settings = {name: value for name, value in self.settings.items() if name != RECOVERY}
            self._take_in(to_write)

    def _take_in(self, to_write: bool) -> None:
        if to_write:
            self._store.begin()
        cells, settings = self._store.read_news()
        if not cells and not settings:
            return
        for key in cells.keys() & self._unsaved_cells.keys():  # both changed it: lose neither's regions
            mine = {piece.identity for piece in self._unsaved_cells[key]}
            self._unsaved_cells[key] += tuple(piece for piece in cells[key] if piece.identity not in mine)
        settings |= self._unsaved_settings
        self.content = with_changes(self.content, cells | self._unsaved_cells, settings)
        self.settings = self.settings | settings
        # Putting back a cell that someone else has changed since would overwrite their work.
        for steps in (self._undo, self._redo):
            if any(cells.keys() & step.cells.keys() for step in steps):
                steps.clear()

    def edit[T](self, label: str | None, change: Callable[[Draft], T]) -> T:
        """Apply and store a change, all or nothing. With a label it is one step of undo."""

        def record(draft: Draft) -> T:
            result = change(draft)
            if label and (draft.cells or "classes" in draft.settings):
                self._undo.append(_reverse(label, draft))
                self._redo.clear()
            return result

        with self._lock:
            try:
                try:
                    self._catch_up(to_write=True)
                except StoreError as error:
                    self.save_error = error
                    return self._apply(record)
                result = self._apply(record)
                try:
                    self._store.commit(self._unsaved_cells, self._unsaved_settings)
                    self._unsaved_cells, self._unsaved_settings, self.save_error = {}, {}, None
                except StoreError as error:
                    self.save_error, self._damaged = error, isinstance(error, DamagedStoreError)
                return result
            finally:
                self._store.rollback()

    def _apply[T](self, change: Callable[[Draft], T]) -> T:
        draft = Draft(self.content)
        result = change(draft)
        if draft.cells or draft.settings:
            self.content = with_changes(self.content, draft.cells, draft.settings)
            self.settings = self.settings | draft.settings
            self._unsaved_cells |= draft.cells
            self._unsaved_settings |= draft.settings
        return result

    def undo(self) -> None:
        self.edit(None, lambda draft: _travel(draft, self._undo, self._redo))

    def redo(self) -> None:
        self.edit(None, lambda draft: _travel(draft, self._redo, self._undo))

    def remember(self, name: str, value: Any) -> None:
        self.edit(None, lambda draft: draft.settings.update({name: value}))

    def propose(self, tiles: Iterable[Tile], *, model: str, classes: Iterable[TissueClass]) -> None:
        """Replace the proposals within each tile's frame. Frames must not overlap. Neighbours cost less together."""
        frames, pieces = list[shapely.Geometry](), defaultdict[tuple[str, Cell], list[shapely.Geometry]](list)
        for tile in tiles:
            frames.append(tile.frame)
            for name, shape in tile.outlines.items():
                for cell, piece in cut(shape).items():
                    pieces[name, cell].append(piece)
        covered, merged = cut(union(frames)), {key: union(parts) for key, parts in pieces.items()}

        def change(draft: Draft) -> None:
            draft.add_classes(classes)
            for cell, frame in covered.items():
                if frame.equals(shapely.box(*cell_box(cell))):
                    draft["model", cell] = ()
            draft.clear("model", covered)
            for (name, cell), shape in merged.items():
                draft.add(sheet(name, model), {cell: shape})
            # Undoing a split or a clean-up must not bring back the proposals of an earlier run.
            for step in (*self._undo, *self._redo):
                for key in step.cells.keys() & draft.cells.keys():
                    del step.cells[key]

        self.edit(None, change)

    def unload(self) -> None:
        """Free the memory that the stored content takes. The next change or `refresh` reads it again."""
        with self._lock:
            if not self._unsaved_cells:
                self.content = Content(self.content.slide)
                self._store.rewind()

    def close(self) -> None:
        with self._lock:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _reverse(label: str, draft: Draft) -> _Step:
    classes = draft.before.classes if "classes" in draft.settings else None
    return _Step(label, {key: pieces_in(draft.before, key) for key in draft.cells}, classes)


def _travel(draft: Draft, source: deque[_Step], destination: deque[_Step]) -> None:
    if not source:
        return
    step = source.pop()
    draft.cells.update(step.cells)
    if step.classes is not None:
        draft.set_classes(step.classes)
        # A model run or another window may have brought classes since.
        used = with_changes(draft.before, draft.cells, {}).class_names_in_use()
        draft.add_classes(tissue for tissue in draft.before.classes if tissue.name in used)
    destination.append(_reverse(step.label, draft))
