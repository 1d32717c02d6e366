"""Reads any supported annotation file, known by its content."""

import gzip
import io
import zipfile
import zlib
from pathlib import Path

from vicinity_desktop.annotations.formats.collecting import AnnotationFile, Collector
from vicinity_desktop.annotations.formats.qupath import read_geojson
from vicinity_desktop.annotations.formats.viewers_xml import read_xml
from vicinity_desktop.errors import AnnotationFileError

ANNOTATION_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".json.gz", ".geojson.zip", ".zip", ".xml")
LARGEST_FILE_BYTES = 1 << 30
MOST_VERTICES = 50_000_000
_MOST_MEMBERS = 1000


class _TooLargeError(Exception):
    pass


def read_annotations(path: Path | str, *, reviewed: bool = False) -> AnnotationFile:
    """`reviewed` declares that a person has checked the proposals in the file, which makes them accepted."""
    path, collector, is_xml = Path(path), Collector(), False
    try:
        for content in _documents(path):
            is_xml = content[:256].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"<")
            _check_size(content)
            if is_xml:
                read_xml(content, collector)
            else:
                read_geojson(content, collector, reviewed=reviewed)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise AnnotationFileError(
            f"{path}: cannot be read ({error.strerror}). Check its name and your access."
        ) from error
    except _TooLargeError as error:
        raise AnnotationFileError(
            f"{path}: {error}. Export fewer objects, such as annotations without cells."
        ) from error
    except RecursionError as error:
        raise AnnotationFileError(f"{path}: it is nested hundreds of levels deep. Export it again.") from error
    except UnicodeDecodeError as error:
        raise AnnotationFileError(
            f"{path}: not UTF-8 text. Export it from QuPath as GeoJSON, or save it as UTF-8."
        ) from error
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        RuntimeError,
        OverflowError,
        LookupError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise AnnotationFileError(
            f"{path}: not QuPath GeoJSON, ASAP XML or ImageScope XML, or damaged ({error}). Export it again."
        ) from error
    return collector.result(in_scanner_frame=is_xml)


def _check_size(content: bytes) -> None:
    """Before parsing, which takes many times the memory. Each vertex opens a bracket of some kind."""
    if sum(map(content.count, (b"[", b"{", b"<"))) > MOST_VERTICES:
        raise _TooLargeError("it holds over 50 million vertices")


def _documents(path: Path) -> list[bytes]:
    if path.stat().st_size > LARGEST_FILE_BYTES:
        raise _TooLargeError("it holds over 1 GB")
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        return [_read_bounded(gzip.GzipFile(fileobj=io.BytesIO(content)))]
    if not content.startswith(b"PK"):
        return [content]
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = [
            member
            for member in archive.infolist()
            if member.filename.lower().endswith((".geojson", ".json", ".xml"))
            and not Path(member.filename).name.startswith(".")
        ]
        if not members:
            raise ValueError("the archive holds no annotation file")
        if len(members) > _MOST_MEMBERS or sum(member.file_size for member in members) > LARGEST_FILE_BYTES:
            raise _TooLargeError("it unpacks to over 1 GB or 1,000 files")
        return [archive.read(member) for member in members]


def _read_bounded(file: gzip.GzipFile) -> bytes:
    content = file.read(LARGEST_FILE_BYTES + 1)
    if len(content) > LARGEST_FILE_BYTES:
        raise _TooLargeError("it holds over 1 GB")
    return content
