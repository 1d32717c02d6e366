"""Reads the GeoJSON of QuPath 0.2 to 0.7."""

import json
import math
from collections.abc import Iterator
from typing import Any

import shapely

from vicinity_desktop.annotations.formats.collecting import NO_SHAPE, Collector, hex_color, points_of
from vicinity_desktop.annotations.regions import Identity, State, outline_digest
from vicinity_desktop.annotations.shapes import union
from vicinity_desktop.slides.source import Color

STATE_KEY, MODEL_KEY, DIGEST_KEY = "vicinity.state", "vicinity.model", "vicinity.digest"
_GEOMETRY_TYPES = (
    "Point",
    "MultiPoint",
    "LineString",
    "MultiLineString",
    "Polygon",
    "MultiPolygon",
    "GeometryCollection",
)


def read_geojson(content: bytes, collector: Collector, *, reviewed: bool) -> None:
    for feature in _features(json.loads(content)):
        properties = _mapping(feature.get("properties"))
        kinds = (properties.get("objectType"), properties.get("object_type"), properties.get("type"), feature.get("id"))
        kind = str(next(filter(None, kinds), "")).lower().replace("_", "").removeprefix("path").removesuffix("object")
        if kind == "root":
            continue
        if kind == "tmacore":
            collector.left_out["TMA cores"] += 1
            continue
        if feature.get("nucleusGeometry"):
            collector.left_out["nucleus outlines, keeping their cells"] += 1
        try:
            plane = _mapping(feature["geometry"].get("plane"))
            if plane.get("z") or plane.get("t"):
                collector.left_out["on another focal plane or time point"] += 1
                continue
            shapes = [collector.valid(shape) for shape in _shapes(feature["geometry"])]
        except (
            ValueError,
            TypeError,
            KeyError,
            IndexError,
            AttributeError,
            OverflowError,
            shapely.errors.GEOSException,
        ):
            collector.left_out[NO_SHAPE] += 1
            continue
        if len(areas := [shape for shape in shapes if shapely.get_dimensions(shape) == 2]) > 1:
            shapes = [union(areas), *(shape for shape in shapes if shapely.get_dimensions(shape) < 2)]
        collector.add(_identity(feature.get("id"), properties, shapes, collector, reviewed), shapes)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif not isinstance(node, dict):
        raise ValueError("it holds something other than features")
    elif isinstance(node.get("features"), list):
        yield from _features(node["features"])
    elif node.get("type") in _GEOMETRY_TYPES:
        yield {"geometry": node}
    elif node.get("type") == "Feature" or "geometry" in node:
        yield node
        properties = _mapping(node.get("properties"))
        yield from _features(properties.get("childObjects") or properties.get("children") or [])
    else:
        raise ValueError("it is JSON, but not GeoJSON")


def _shapes(geometry: dict[str, Any]) -> list[shapely.Geometry]:
    def polygon(rings: list[Any]) -> shapely.Polygon:
        shell, *holes = map(points_of, rings)
        return shapely.Polygon(shell, [hole for hole in holes if len(hole) > 2])

    coordinates: Any = geometry.get("coordinates")
    match geometry["type"], coordinates:
        case "GeometryCollection", _:
            return [shape for part in geometry["geometries"] for shape in _shapes(part)]
        case _, []:
            return []
        case "Polygon", rings:
            return [polygon(rings)]
        case "MultiPolygon", parts:
            return [shapely.MultiPolygon([polygon(rings) for rings in parts if rings])]
        case "LineString", points:
            return [shapely.LineString(points_of(points))]
        case "MultiLineString", lines:
            return [shapely.MultiLineString([points_of(points) for points in lines])]
        case "Point", point:
            return [shapely.Point(points_of(point))]
        case "MultiPoint", points:
            return [shapely.MultiPoint(points_of(points))]
    raise ValueError("unknown geometry")


def _identity(
    stated_id: Any, properties: dict[str, Any], shapes: list[shapely.Geometry], collector: Collector, reviewed: bool
) -> Identity:
    classification = properties.get("classification")
    class_name = collector.tissue_class(_class_text(classification), _color(_mapping(classification)))
    metadata = {
        key: str(value)
        for key, value in _mapping(properties.get("metadata")).items()
        if isinstance(value, str | int | float)
    }
    stated, model, digest = (metadata.pop(key, None) for key in (STATE_KEY, MODEL_KEY, DIGEST_KEY))
    state = State.DRAWN
    if (
        stated in (State.PROPOSED, State.ACCEPTED)
        and len(shapes) == 1
        and digest == outline_digest(shapes[0], class_name)
    ):
        state = State.ACCEPTED if reviewed else State(stated)
    measurements = properties.get("measurements")
    if isinstance(measurements, list):
        measurements = {str(_mapping(each).get("name")): _mapping(each).get("value") for each in measurements}
    numbers = {key: value for key, value in _mapping(measurements).items() if isinstance(value, int | float)}
    return Identity(
        id=str(stated_id),
        state=state,
        class_name=class_name,
        name=str(properties["name"]) if properties.get("name") else None,
        color=_color(properties),
        model=model,
        metadata=tuple(sorted(metadata.items())),
        measurements=tuple((key, float(value)) for key, value in numbers.items() if abs(value) < math.inf),
    )


def _class_text(classification: Any) -> str:
    if not isinstance(classification, dict):
        return classification if isinstance(classification, str) else ""
    if isinstance(classification.get("names"), list):
        return ":".join(map(str, classification["names"]))
    name, parent = str(classification.get("name") or ""), _class_text(classification.get("parentClass"))
    return f"{parent}:{name}"


def _color(owner: dict[str, Any]) -> Color | None:
    match owner.get("color", owner.get("colorRGB")):
        case [int() | float() as red, int() | float() as green, int() | float() as blue, *_]:
            return (int(red), int(green), int(blue)) if all(0 <= each <= 255 for each in (red, green, blue)) else None
        case int(packed):
            return (packed >> 16) & 255, (packed >> 8) & 255, packed & 255
        case str(text):
            return hex_color(text)
    return None
