"""The one gate through which regions leave: GeoJSON that every QuPath from 0.4 on loads."""

import io
import itertools
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import shapely
from numpy.typing import NDArray

from vicinity_desktop.annotations.classes import TissueClass, clean_class_name
from vicinity_desktop.annotations.formats.qupath import DIGEST_KEY, MODEL_KEY, STATE_KEY
from vicinity_desktop.annotations.regions import Identity, Region, State, derived_id, outline_digests
from vicinity_desktop.annotations.shapes import are_on_whole_pixels, on_whole_pixels, portions
from vicinity_desktop.files import write_atomically
from vicinity_desktop.slides.source import Color
from vicinity_desktop.workers import give_back_memory, in_parallel

_WITH_ARRAYS = orjson.OPT_SERIALIZE_NUMPY
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_Feature = tuple[str, list[float], str, float, bytes]
"""What features are sorted by, and the text that follows the id."""


@dataclass(frozen=True)
class Exported:
    written: int
    too_small: int
    """Regions of which nothing is left on whole pixels."""


def choose(
    regions: Iterable[Region], *, reviewed_only: bool = False, classes: Collection[str | None] | None = None
) -> list[Region]:
    return [
        region
        for region in regions
        if not (reviewed_only and region.identity.state is State.PROPOSED)
        and (classes is None or region.identity.class_name in classes)
    ]


def export_geojson(
    regions: Sequence[Region], classes: Iterable[TissueClass], path: Path, *, overwrite: bool = False
) -> Exported:
    """Write atomically."""
    content = to_geojson(regions, classes)
    write_atomically(path, content, overwrite=overwrite)
    written = feature_count(content)
    return Exported(written, len(regions) - written)


def feature_count(content: bytes) -> int:
    return content.count(b'\n{"type":"Feature"')


def to_geojson(regions: Iterable[Region], classes: Iterable[TissueClass]) -> bytes:
    """One feature to a line. The same regions give the same bytes, in whatever order they come."""
    write = partial(_features, colors={tissue.name: tissue.color for tissue in classes})
    features = [each for some in in_parallel(write, portions(regions, lambda region: region.shape)) for each in some]
    features.sort(reverse=True)
    give_back_memory()
    content, used_ids = io.BytesIO(), set()
    content.write(b'{"type":"FeatureCollection","features":[\n')
    while features:
        _, _, region_id, _, rest = features.pop()
        while region_id in used_ids:
            region_id = derived_id(region_id)
        used_ids.add(region_id)
        content.writelines(
            [b'{"type":"Feature","id":%b,' % json.dumps(region_id).encode(), rest, b",\n" * bool(features)]
        )
    content.write(b"\n]}\n")
    return content.getvalue()


def _features(regions: Sequence[Region], colors: dict[str, Color]) -> list[_Feature]:
    shapes = np.array([region.shape for region in regions])
    ready = shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
    ready[ready] = are_on_whole_pixels(shapes[ready])
    for index in np.flatnonzero(~ready).tolist():
        shapes[index] = _for_qupath(regions[index])
    kept = np.flatnonzero(~shapely.is_empty(shapes)).tolist()
    if not kept:
        return []
    shapes, identities = shapely.normalize(shapes[kept]), [regions[index].identity for index in kept]
    names = [clean_class_name(identity.class_name or "") for identity in identities]
    features = []
    for identity, name, digest, geometry, bounds, area in zip(
        identities,
        names,
        outline_digests(shapes, names),
        _geometries(shapes),
        shapely.bounds(shapes).tolist(),
        shapely.area(shapes).tolist(),
        strict=True,
    ):
        properties = _to_json(_properties(identity, name, digest, colors)).encode()
        rest = b'"geometry":%b,"properties":%b}' % (orjson.dumps(geometry, option=_WITH_ARRAYS), properties)
        features.append((identity.class_name or "", bounds, identity.id, area, rest))
    return features


def _for_qupath(region: Region) -> shapely.Geometry:
    """QuPath 0.6 and later reject a whole file for one outline that is invalid on their grid; whole pixels are safe."""
    if region.is_area:
        return on_whole_pixels(region.shape)
    parts = shapely.get_parts(shapely.transform(region.shape, np.round))
    parts = parts[shapely.is_valid(parts)]
    if len(parts) == 1:
        return parts[0]
    return shapely.MultiLineString(list(parts)) if region.shape.length else shapely.MultiPoint(list(parts))


def _geometries(shapes: NDArray[np.object_]) -> list[dict[str, Any]]:
    rings, owners = shapely.get_rings(shapes, return_index=True)
    points = np.split(_whole(rings), shapely.get_num_coordinates(rings).cumsum()[:-1])
    starts = np.searchsorted(owners, np.arange(len(shapes) + 1)).tolist()
    return [
        {"type": "Polygon", "coordinates": points[start:stop]} if stop > start else _other_geometry(shape)
        for shape, (start, stop) in zip(shapes, itertools.pairwise(starts), strict=True)
    ]


def _other_geometry(shape: shapely.Geometry) -> dict[str, Any]:
    if isinstance(shape, shapely.Point | shapely.LineString):
        coordinates = _whole(shape)[0] if isinstance(shape, shapely.Point) else _whole(shape)
    else:
        coordinates = [part["coordinates"] for part in _geometries(shapely.get_parts(shape))]
    return {"type": shape.geom_type, "coordinates": coordinates}


def _whole(shapes: Any) -> Any:
    return shapely.get_coordinates(shapes).astype(np.int64)


def _properties(identity: Identity, name: str, digest: str, colors: dict[str, Color]) -> dict[str, Any]:
    provenance = {STATE_KEY: identity.state.value, MODEL_KEY: identity.model, DIGEST_KEY: digest}
    properties = {
        "objectType": "annotation",
        "name": identity.name,
        "color": identity.color,
        "classification": name and {"name": name, "color": colors.get(name) or TissueClass.named(name).color},
        "measurements": dict(identity.measurements),
        "metadata": dict(identity.metadata) | {key: value for key, value in provenance.items() if value},
    }
    return {key: value for key, value in properties.items() if value}
