"""The three R-CNNs. Read `rcnn.py`, `fast_rcnn.py` and `faster_rcnn.py` in that order: each replaces one stage."""
