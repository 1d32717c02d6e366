"""Times NATMIL on a slide of 50,000 tiles whose features are in the slide memory.

    python -m benchmarks.cohorts SCRATCH_FOLDER CLASSIFIER

The features are random numbers, which cost the same as real ones.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np

from benchmarks import slides, speed
from vicinity_desktop.inference.classification import Classifier
from vicinity_desktop.inference.segmentation import Segmenter
from vicinity_desktop.memory.familiarity import COLOUR
from vicinity_desktop.networks.classifier_card import ClassifierFile
from vicinity_desktop.slides.slide import Slide
from vicinity_desktop.slides.tissue import Tissue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("classifier", type=Path)
    options = speed.prepare(parser)
    model, rng = ClassifierFile.open(options.classifier), np.random.default_rng(0)
    segmenter, classifier = Segmenter(model.encoder), Classifier(model)
    for side in (71, 224):
        path = slides.write_slide(options.folder / f"coarse-{side}.tif", (32 * side, 32 * side), mpp=8, steps=(1, 4))
        with Slide(path) as slide:
            with segmenter.open_memory(slide) as memory:
                memory.put_tissue(Tissue(np.ones((side, side), bool), 32))
                cells = [(col, row) for row in range(side) for col in range(side)]
                summaries = rng.random((len(cells), COLOUR + model.card.design.features), np.float32).astype(np.float16)
                memory.put_embeddings(cells, np.zeros((len(cells), 1024), np.float32), summaries)
            times = []
            for _ in range(3):
                began = time.perf_counter()
                classifier.classify(slide)
                times.append(time.perf_counter() - began)
        output = Path(os.environ["VICINITY_HOME"], "scores.csv")
        seconds, peak = speed.timed("classify", path, "--model", options.classifier, "-o", output, "--overwrite")
        print(f"{len(cells)} tiles: {np.median(times):.2f} s. The whole command: {seconds:.1f} s, {peak:.2f} GB")


if __name__ == "__main__":
    main()
