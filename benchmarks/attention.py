"""Time the forward passes of DINOv2 and DETR beside `transformers`, in float32 at batch 1, on the published weights.

    python benchmarks/attention.py [--rounds 7] [dinov2] [detr]

A ratio is PyTorch's time over ours, the median of alternating rounds. The exit status is 1 if results disagree.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import timing
import torch
import transformers
from speed import duration

import detection
from detection.backbones import make_backbone
from detection.data.scenes import draw_scene
from minigrad import no_grad, pretrained, test_mode
from minigrad.kernels.cpu import threads


def dinov2():
    ours = make_backbone("dinov2-small")
    ours.load_pretrained()
    theirs = transformers.Dinov2Model.from_pretrained(ours.repository).eval()
    return lambda x: ours.tokens(x).data, lambda x: theirs(torch.from_numpy(x)).last_hidden_state


def detr():
    sys.path.append(str(Path(__file__).parent.parent))
    from tests.detection.models.test_detr import published_detr

    ours, theirs = detection.load("coco", "cpu"), published_detr(transformers).to(memory_format=torch.channels_last)
    return lambda x: ours(x).boxes.data[:, -1], lambda x: theirs(torch.from_numpy(x)).pred_boxes


NETWORKS = {  # with the width and height of each picture
    "dinov2": (dinov2, [(224, 224), (392, 392), (518, 518)]),
    "detr": (detr, [(512, 384), (640, 480)]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", choices=NETWORKS)
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side")
    options, failed = parser.parse_args(), False
    torch.set_num_threads(threads.count())
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    print("| Forward pass | minigrad | PyTorch | Ratio |\n| --- | ---: | ---: | ---: |")
    for name in options.networks or NETWORKS:
        make, sizes = NETWORKS[name]
        networks = make()
        for width, height in sizes:
            x = pretrained.normalize(np.array(draw_scene(np.random.default_rng(0), (width, height))[0])[None])
            with torch.inference_mode(), no_grad(), test_mode():
                times, results = timing.alternate([partial(network, x) for network in networks], options.rounds)
            cells = [f"{name}, {width}×{height}", *[duration(median(side)) for side in times]]
            print("|", " | ".join([*cells, f"{timing.ratio(times[1], times[0]):.2f}"]), "|", flush=True)
            if fault := timing.disagreement(*results):
                failed = True
                print(f"DISAGREES: {fault}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
