"""Reads the XML of ASAP and of Aperio ImageScope."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

import shapely
import shapely.affinity
from defusedxml import ElementTree

from vicinity_desktop.annotations.formats.collecting import (
    NO_SHAPE,
    UNNAMED,
    Collector,
    hex_color,
    points_of,
    shape_through,
)
from vicinity_desktop.annotations.shapes import tidy, union

_IMAGESCOPE_RECTANGLE, _IMAGESCOPE_ELLIPSE = "1", "2"


def read_xml(content: bytes, collector: Collector) -> None:
    root = ElementTree.fromstring(content)
    if root.tag == "ASAP_Annotations":
        _read_asap(root, collector)
    elif root.tag == "Annotations":
        for number, layer in enumerate(root.iterfind("Annotation"), start=1):
            _read_imagescope_layer(layer, number, collector)
    else:
        raise ValueError(f"its XML starts with <{root.tag}>, which is neither ASAP's nor ImageScope's")


def _points(vertices: Iterable[Element], collector: Collector) -> Any:
    """N × 2, or None. Both programs write decimal commas where the system does."""
    try:
        return points_of([[vertex.get(axis, "").replace(",", ".") for axis in "XY"] for vertex in vertices])
    except ValueError:
        collector.left_out[NO_SHAPE] += 1
        return None


def _read_asap(root: Element, collector: Collector) -> None:
    colors = {group.get("Name"): hex_color(group.get("Color", "")) for group in root.iter("Group")}
    for annotation in root.iter("Annotation"):
        vertices = sorted(annotation.iter("Coordinate"), key=lambda vertex: int(vertex.get("Order", 0)))
        if (points := _points(vertices, collector)) is None:
            continue
        group = annotation.get("PartOfGroup", "None")
        class_name = None if group == "None" else collector.tissue_class(group, colors.get(group))
        shape = shapely.MultiPoint(points) if annotation.get("Type") == "PointSet" else shape_through(points)
        collector.add(
            replace(UNNAMED, class_name=class_name, name=annotation.get("Name") or None), [collector.valid(shape)]
        )


def _read_imagescope_layer(layer: Element, number: int, collector: Collector) -> None:
    drawn, holes = [], []
    for region in layer.iterfind("Regions/Region"):
        if (points := _points(region.iter("Vertex"), collector)) is None:
            continue
        shape = shape_through(points)
        # Type alone cannot be trusted: freehand outlines are found marked as rectangles.
        if len(points) == 2 and region.get("Type") == _IMAGESCOPE_RECTANGLE:
            shape = shape.envelope
        elif len(points) == 2 and region.get("Type") == _IMAGESCOPE_ELLIPSE:
            shape = shapely.affinity.scale(shape.centroid.buffer(1, quad_segs=32), *abs(points[1] - points[0]) / 2)
        if region.get("NegativeROA") == "1" and len(points) > 1 and shape.length and shape.geom_type == "Polygon":
            holes.append(collector.valid(shape))
        else:
            drawn.append((region.get("Text", "").strip() or None, collector.valid(shape)))
    if unused := sum(not any(hole.intersects(shape) for _, shape in drawn) for hole in holes):
        collector.left_out["negative regions that cut nothing"] += unused
    if not drawn:
        return
    line = layer.get("LineColor", "")
    color = (int(line) & 255, int(line) >> 8 & 255, int(line) >> 16 & 255) if line.isdigit() else None
    class_name = collector.tissue_class(layer.get("Name", "").strip() or f"Layer {layer.get('Id', number)}", color)
    for name, shape in drawn:
        # An island drawn inside a negative region is kept.
        cutting = [hole for hole in holes if shape.area and not hole.covers(shape)]
        collector.add(
            replace(UNNAMED, class_name=class_name, name=name),
            [tidy(shapely.difference(shape, union(cutting))) if cutting else shape],
        )
