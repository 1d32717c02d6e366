"""The one gate through which regions leave: GeoJSON that every QuPath from 0.4 on loads."""

import io
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import shapely

from vicinity_desktop.annotations.classes import TissueClass, clean_class_name
from vicinity_desktop.annotations.formats.qupath import DIGEST_KEY, MODEL_KEY, STATE_KEY
from vicinity_desktop.annotations.regions import Identity, Region, State, derived_id, outline_digest
from vicinity_desktop.annotations.shapes import on_whole_pixels
from vicinity_desktop.files import write_atomically
from vicinity_desktop.slides.source import Color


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
    colors, features = {tissue.name: tissue.color for tissue in classes}, []
    for region in regions:
        identity, shape = region.identity, shapely.normalize(_for_qupath(region))
        if not shape.is_empty:
            geometry = orjson.dumps(
                {"type": shape.geom_type, "coordinates": _coordinates(shape)}, option=orjson.OPT_SERIALIZE_NUMPY
            )
            properties = json.dumps(_properties(identity, shape, colors), separators=(",", ":"), allow_nan=False)
            rest = b'"geometry":%b,"properties":%b}' % (geometry, properties.encode())
            features.append((identity.class_name or "", shape.bounds, identity.id, shape.area, rest))
    features.sort(reverse=True)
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


def _for_qupath(region: Region) -> shapely.Geometry:
    """QuPath 0.6 and later reject a whole file for one outline that is invalid on their grid; whole pixels are safe."""
    if region.is_area:
        return on_whole_pixels(region.shape)
    parts = shapely.get_parts(shapely.transform(region.shape, np.round))
    parts = parts[shapely.is_valid(parts)]
    if len(parts) == 1:
        return parts[0]
    return shapely.MultiLineString(list(parts)) if region.shape.length else shapely.MultiPoint(list(parts))


def _coordinates(shape: shapely.Geometry) -> Any:
    if isinstance(shape, shapely.Polygon):
        return [_coordinates(ring) for ring in shapely.get_rings(shape)]
    if isinstance(shape, shapely.Point | shapely.LineString):
        points = shapely.get_coordinates(shape).astype(np.int64)
        return points[0] if isinstance(shape, shapely.Point) else points
    return [_coordinates(part) for part in shapely.get_parts(shape)]


def _properties(identity: Identity, shape: shapely.Geometry, colors: dict[str, Color]) -> dict[str, Any]:
    name = clean_class_name(identity.class_name or "")
    provenance = {STATE_KEY: identity.state.value, MODEL_KEY: identity.model, DIGEST_KEY: outline_digest(shape, name)}
    properties = {
        "objectType": "annotation",
        "name": identity.name,
        "color": identity.color,
        "classification": name and {"name": name, "color": colors.get(name) or TissueClass.named(name).color},
        "measurements": dict(identity.measurements),
        "metadata": dict(identity.metadata) | {key: value for key, value in provenance.items() if value},
    }
    return {key: value for key, value in properties.items() if value}
