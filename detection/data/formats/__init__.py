"""The label formats. To add one, write a module with `read` and enter it in the table.

read(folder) -> Labels                  what the folder's label files say, not yet checked

One that is written has four more names, and stands in `registry.WRITTEN_FORMATS` too.

write(dataset, out) -> list[Problem]    label the photos that lie in `out`, and tell what the format cannot hold
PHOTO_FOLDER                            where in `out` those photos go
PHOTO_FORMATS                           how its usual readers want them stored
HOW_TO_OPEN                             a line for the user; {out} is the folder, and {full} its absolute path
"""

from detection.data.formats import coco, createml, cvat, label_studio, labelme, tensorflow, voc, yolo

FORMATS = {  # of two that label as many photos, the earlier is read
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "labelme": labelme,
    "label-studio": label_studio,
    "cvat": cvat,
    "createml": createml,
    "tensorflow": tensorflow,
}
