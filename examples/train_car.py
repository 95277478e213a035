"""Train `grid`, the simplest of our detectors, to find toy cars.

With no options it draws its own labelled scenes to learn from. Give it --data to learn from your photos.
"""

import argparse

from detection import cli
from detection.data.scenes import write_scenes
from detection.errors import one_line_errors
from detection.models.grid import Grid
from detection.training import RunFolder, Settings, Trainer, read_training_data
from minigrad import backend


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="PATH", help="labelled photos; all their classes are treated as one")
    parser.add_argument(
        "--recipe", choices=("modern", "classic"), default="modern", help="classic is the original, and weak"
    )
    cli.add_run_options(parser, "default: 5 minutes on a CPU; 200 epochs on a GPU, or for classic")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    on_gpu = backend.gpu_available() if options.device == "auto" else options.device == "gpu"
    if not (options.epochs or options.minutes or on_gpu or options.recipe == "classic"):
        options.minutes = 5
    settings = Settings(**vars(options))

    # 1. Data: photos with a box around each car. Some are held back, to score the detector on what it has not seen.
    run = RunFolder(options.out, options.data)
    scenes = (400, 200) if options.minutes else (100, 50)  # to train on and to score; a timed run can afford more
    dataset = read_training_data(options.data or write_scenes(run / "scenes", *scenes, seed=options.seed), "car")

    # 2. Model: pretrained VGG16 and two more convolutions. It maps a 224×224 picture to 7×7 cells of five numbers:
    #    is a car's centre in this cell, where exactly, and how wide and tall is it? See detection/models/grid.py.
    model = Grid(dataset.classes, seed=options.seed)
    model.to_device(options.device)

    # The recipe settles the optimiser and the augmentation. The trainer keeps time, scores and saves.
    with Trainer(model, dataset, run, settings) as trainer:
        while not trainer.is_over:
            images, true_boxes = trainer.next_batch()

            # 3. Forward and loss: how far the cells are from those that the true boxes would give.
            cells = model(images)
            loss = trainer.total(model.losses(cells, true_boxes))

            # 4. Backward and update: find each weight's gradient, step against it, and clear it for the next batch.
            loss.backward()
            trainer.optimizer.update()
            model.cleargrads()

            # 5. Now and then, score the detector on the photos that were held back, and save it.
            trainer.count_step()
            if trainer.scoring_is_due:
                trainer.score()
            if trainer.saving_is_due:
                trainer.save()

        # 6. Pictures: the loss curves, boxes with scores, and the 7×7 map. The augmented samples are there already.
        trainer.finish(conf=0.3 if options.recipe == "classic" else None)

    # 7. NMS: neighbouring cells often see the same car. Non-maximum suppression keeps the best box of each group.
    photo = dataset.split("val")[0]
    found = model.predict(photo.image)
    print(f"{photo.image.name} has {len(photo.boxes)} car(s), and {len(found)} box(es) are left after NMS")


if __name__ == "__main__":
    arguments = parse_options()
    with one_line_errors():
        main(arguments)
