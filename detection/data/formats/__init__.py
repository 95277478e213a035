"""The label formats. To add one, write a module with these four names and enter it in the table.

read(folder) -> Labels                  what the folder's label files say, not yet checked
write(dataset, out) -> list[Problem]    label the photos that lie in `out`, and tell what the format cannot hold
PHOTO_FOLDER                            where in `out` those photos go
PHOTO_FORMATS                           how its usual readers want them stored
"""

from detection.data.formats import coco, voc, yolo

FORMATS = {"voc": voc, "coco": coco, "yolo": yolo}
