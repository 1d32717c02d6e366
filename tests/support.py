"""Small slides, models and documents for the tests."""

import json
import uuid
import zlib
from pathlib import Path

import cv2
import geojson
import numpy as np
import pytest
import shapely
import tifffile
import torch

from vicinity_desktop.annotations.classes import TissueClass
from vicinity_desktop.annotations.formats.export import export_geojson
from vicinity_desktop.annotations.proposals import Tile
from vicinity_desktop.annotations.regions import Identity, Region, State, new_id
from vicinity_desktop.networks.card import Card, Design
from vicinity_desktop.networks.maf import MAF

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real data is not beside the checkout")
TUMOR, STROMA, NECROSIS = (TissueClass.named(name) for name in ("Tumor", "Stroma", "Necrosis"))
GLASS = (244, 243, 245)


def smooth_noise(height, width, size, seed=0):
    coarse = np.random.default_rng(seed).standard_normal((height // size + 2, width // size + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def tissue_pixels(width, height, seed=0):
    """Pink and purple, with detail at several scales."""
    purple = (0.5 + 0.4 * smooth_noise(height, width, 70, seed)).clip(0, 1)[..., None]
    grain = 14 * smooth_noise(height, width, 4, seed + 1)[..., None]
    return (purple * (110, 60, 150) + (1 - purple) * (235, 150, 195) + grain).clip(0, 255).astype(np.uint8)


def write_slide(path, pixels, mpp=1.0, steps=(1,), **options):
    with tifffile.TiffWriter(path) as tiff:
        for step in steps:
            size = pixels.shape[1] // step, pixels.shape[0] // step
            resolution = {"resolution": (1e4 / mpp / step,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            level = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            tiff.write(level, tile=(128, 128), subfiletype=int(step > 1), metadata=None, **resolution, **options)
    return path


def spoil_tile(path, number, page=0):
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[page].dataoffsets[number])
        file.write(b"?" * tiff.pages[page].databytecounts[number])
    return path


def write_slide_with_bounds(path, pixels):
    """The scanner left out two columns and one row of tiles, so the bounds start at (256, 128)."""
    height, width = pixels.shape[0] + 128, pixels.shape[1] + 256
    tiles = (
        pixels[y - 128 : y, x - 256 : x - 128].tobytes() if x >= 256 and y >= 128 else b""
        for y in range(0, height, 128)
        for x in range(0, width, 128)
    )
    tifffile.imwrite(
        path,
        (zlib.compress(tile) if tile else b"" for tile in tiles),
        shape=(height, width, 3),
        dtype=np.uint8,
        tile=(128, 128),
        compression="zlib",
        resolution=(1e4, 1e4),
        resolutionunit="CENTIMETER",
        metadata=None,
    )
    return path


DABS = {
    name: shapely.MultiPoint([(192 * third + x, y) for x, y in ((40, 40), (100, 130), (150, 210), (60, 200))]).buffer(
        10
    )
    for third, name in enumerate(("Pale", "Dark", "Red"))
}
"""On `three_tissues`."""


def three_tissues(seed=0):
    """576 × 256 px, in upright thirds."""
    colors = np.array([(205, 135, 175), (60, 20, 110), (190, 30, 60)], np.uint8).repeat(192, axis=0)
    return tissue_pixels(576, 256, seed) // 8 + colors


def write_regions(path, shapes):
    regions = [Region(Identity(id=new_id(), state=State.DRAWN, class_name=name), each) for name, each in shapes.items()]
    export_geojson(regions, [], path)
    return path


def write_cohort(folder):
    """Three patients, each with a pale and a dark slide."""
    rows = ["slide,label,group"]
    for seed in range(3):
        for third, name in enumerate(("pale", "dark")):
            write_slide(folder / f"{name} {seed}.tif", three_tissues(seed)[:128, 192 * third : 192 * third + 192])
            rows.append(f"{name} {seed},{name},{seed}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


def shape_of(tiles, name):
    return shapely.union_all([tile.outlines.get(name) for tile in tiles])


def small_card(**design):
    design = {"patch_size": 64, "radius": 2, "embedding_size": 64, "heads": 2} | design
    return Card(design=Design(**design), classes=(TUMOR, STROMA, NECROSIS), mpp=1.0)


def random_network(card, seed=0):
    """Untrained, but with real normalisation statistics, a context that matters, and every class in its output."""
    torch.manual_seed(seed)
    network, size = MAF(card.design, len(card.classes)), card.design.patch_size
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.3, 0.8)
            torch.nn.init.normal_(module.bias, std=0.2)
    torch.nn.init.normal_(network.fusion.of_context.weight, std=0.2)
    pixels = torch.from_numpy(np.stack([tissue_pixels(size, size, seed) for seed in range(12)]))
    with torch.no_grad():
        features, pooled = network.encode(network.normalise(pixels))
        queries, keys, values = network.attention.project(network.embed(pooled))
        context, _ = network.attention(queries, keys, values, torch.randint(12, (12, card.design.side**2)))
        network.decode(features, context)
        logits = network.eval().decode(features, context)
        gain = 2 / logits.std(dim=(0, 2, 3))
        network.head.weight *= gain[:, None, None, None]
        network.head.bias.sub_(logits.mean(dim=(0, 2, 3))).mul_(gain)
    return network


def propose_halves(document, width=4000, height=3000, model="first"):
    """Tumor on the left and Stroma on the right."""
    outlines = {"Tumor": shapely.box(0, 0, width / 2, height), "Stroma": shapely.box(width / 2, 0, width, height)}
    document.propose([Tile(shapely.box(0, 0, width, height), outlines)], model=model, classes=[TUMOR, STROMA])


def areas(content):
    """Rounded area by class and state."""
    found = {}
    for region in content.regions():
        key = region.identity.class_name, region.identity.state.value
        found[key] = found.get(key, 0) + region.shape.area
    return {key: round(area) for key, area in found.items()}


def loaded_as_qupath_would(path):
    """Checks every rule by which QuPath rejects a file, and returns (properties, shape) pairs."""
    text = Path(path).read_text(encoding="utf-8")
    assert geojson.loads(text).is_valid
    collection = json.loads(text)
    assert collection["type"] == "FeatureCollection"
    assert len({uuid.UUID(feature["id"]) for feature in collection["features"]}) == len(collection["features"])
    loaded = []
    for feature in collection["features"]:
        properties, shape = feature["properties"], shapely.geometry.shape(feature["geometry"])
        assert None not in properties.values() and properties["objectType"] == "annotation"
        assert shape.is_valid and not shape.is_empty and shape.geom_type != "GeometryCollection"
        assert not (shape.geom_type.startswith("Multi") and len(shape.geoms) == 1)
        assert (shapely.get_coordinates(shape) % 1 == 0).all()
        assert all(isinstance(value, str) for value in properties["metadata"].values())
        if classification := properties.get("classification"):
            assert classification["name"].strip() and len(classification["color"]) == 3
        loaded.append((properties, shape))
    return loaded
