import csv
import subprocess
import sys
import threading

import distributed
import pytest

from tests.support import loaded_as_qupath_would, tissue_pixels, write_slide
from vicinity_desktop.annotations.document import Document
from vicinity_desktop.inference import batch, segmentation
from vicinity_desktop.inference.loading import LazyNetwork
from vicinity_desktop.slides.slide import Slide


@pytest.fixture
def folder(tmp_path):
    (slides := tmp_path / "slides").mkdir()
    for seed, name in enumerate(("a", "b", "c", "d")):
        write_slide(slides / f"{name}.tif", tissue_pixels(400, 200, seed))
    return slides


def summary(output):
    return {row["slide"]: row for row in csv.DictReader((output / "summary.csv").read_text("utf-8-sig").splitlines())}


def test_the_summary_gives_status_and_areas_and_the_model_loads_once(vicinity, tmp_path, folder, model, monkeypatch):
    loads, move = [], LazyNetwork._move_to
    monkeypatch.setattr(LazyNetwork, "_move_to", lambda *arguments: loads.append(1) or move(*arguments))
    segmentation._segmenter_of.cache_clear()
    (folder / "=bad.svs").touch()
    vicinity("segment", folder, "-o", tmp_path / "out", "--model", model.path, status=1)
    rows = summary(tmp_path / "out")
    assert [row["status"] for row in rows.values()] == ["failed", *["complete"] * 4] and len(loads) == 1
    assert sum(float(rows["a.tif"][f"{name} mm2"]) for name in model.card.class_names) == pytest.approx(0.08, abs=1e-5)
    assert "empty" in rows["'=bad.svs"]["note"] and str(folder) not in rows["'=bad.svs"]["note"]


def test_a_rerun_skips_only_what_is_complete(vicinity, tmp_path, folder, model, tiny_model, monkeypatch):
    out = tmp_path / "out"
    vicinity("segment", folder, "-o", out, "--model", model.path)
    whole = (out / "a.geojson").read_bytes()
    (out / "a.geojson").write_bytes(whole[:-40])
    (out / "b.geojson").unlink()
    monkeypatch.setenv("VICINITY_HOME", str(tmp_path / "empty home"))
    printed = vicinity("segment", folder, "-o", out, "--model", model.path, "--overwrite")
    assert ["already complete" in line for line in printed.splitlines()] == [False, False, True, True]
    assert (out / "a.geojson").read_bytes() == whole
    vicinity("export", folder / "c.tif", "-o", out)  # the window has the skipped slide too, with the same bytes
    assert "--overwrite" in vicinity("segment", folder / "d.tif", "-o", out, "--model", tiny_model.path, status=1)
    assert "already" not in vicinity("segment", folder / "d.tif", "-o", out, "--model", tiny_model.path, "--overwrite")
    assert {name: row["model"] for name, row in summary(out).items()} == {"d.tif": tiny_model.label} | {
        f"{name}.tif": model.label for name in "abc"
    }


def test_someone_elses_summary_is_not_replaced(vicinity, tmp_path, slide_path, model):
    (tmp_path / batch.SUMMARY).write_text("mine")
    vicinity("segment", slide_path, "-o", tmp_path, "--model", model.path)
    assert (tmp_path / batch.SUMMARY).read_text() == "mine" and loaded_as_qupath_would(tmp_path / "slide.geojson")


def test_a_cluster_that_loses_a_worker_mid_slide_gives_the_local_result(vicinity, tmp_path, folder, model, monkeypatch):
    homes, finished = [tmp_path / "worker 0", tmp_path / "worker 1"], threading.Event()
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, processes=True) as cluster:
        workers = []
        for home in homes:
            monkeypatch.setenv("VICINITY_HOME", str(home))
            options = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1"]
            workers.append(
                subprocess.Popen(
                    [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
                )
            )

        def kill_at_work():
            while not any(homes[0].glob("cache/memory/*.sqlite")) and not finished.wait(0.02):
                pass
            workers[0].kill()

        monkeypatch.setenv("VICINITY_HOME", str(tmp_path / "client"))
        killer = threading.Thread(target=kill_at_work)
        try:
            cluster.wait_for_workers(2, timeout=60)
            killer.start()
            vicinity(
                "segment",
                folder,
                "-o",
                tmp_path / "far",
                "--model",
                model.path,
                "--scheduler",
                cluster.scheduler_address,
            )
        finally:
            finished.set()
            for worker in workers:
                worker.kill()
                worker.wait()
    assert any(homes[0].glob("cache/memory/*.sqlite")) and len(list(homes[1].glob("cache/memory/*.sqlite"))) == 4
    with Slide(folder / "a.tif") as slide, Document.open(slide.fingerprint) as document:
        assert document.content.regions()
    vicinity("segment", folder, "-o", tmp_path / "near", "--model", model.path)
    for name in ("a.geojson", "b.geojson", "c.geojson", "d.geojson", "summary.csv"):
        assert (tmp_path / "far" / name).read_bytes() == (tmp_path / "near" / name).read_bytes()
