"""An id for each object through a video, after ByteTrack (Zhang et al., 2022).

Each track guesses where its object is now, and takes the box that overlaps its guess. The paper's idea is to give
the tracks that are left a second try among the boxes with low scores: a half-hidden object scores low, and so does
background, but only the object is where a track expects it. Beyond the paper:
- a box of another class needs twice the overlap, so a name may flicker, but a rider does not take a bike's id;
- a last try enlarges all boxes (as in C-BIoU, Yang et al., 2023), for what moves further than its own size in a frame.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from detection.boxes import Boxes, cxcywh_to_xyxy, iou, xyxy_to_cxcywh

WEAK = 0.1  # the lowest score that may carry a track on
SURE_IOU, WEAK_IOU = 0.2, 0.5  # the overlap that a track needs with a box of each kind
REACH = 3  # in the last try, boxes are this many times as wide and high
FAST = 0.3  # of its own size in a frame
PATIENCE = 30  # frames that a track waits for its object
NO_ID = 0

# The Kalman filter's variances, in units of the box's size, so that one filter serves all four numbers of a box.
MOTION = np.array([[1.0, 1.0], [0.0, 1.0]])  # (place, speed) → (place + speed, speed)
FIRST_DOUBT, DRIFT, JITTER = np.diag([1 / 10, 1 / 4]) ** 2, np.diag([1 / 20, 1 / 160]) ** 2, (1 / 20) ** 2


class Track:
    """One object, as a Kalman filter that expects it to keep its speed."""

    def __init__(self, cxcywh: np.ndarray, label: int) -> None:
        self.state = np.stack([cxcywh, np.zeros(4)])  # (2, 4): centre and size, and their change in a frame
        self.doubt = FIRST_DOUBT  # (2, 2): the covariance of a place and its speed
        self.label, self.id = label, NO_ID
        self.seen, self.unseen = 1, 0  # its boxes so far, and the frames since the last

    @property
    def may_jump(self) -> bool:
        """Whether it is fast, or has had only one box. Any other track that reaches far would take a neighbour's."""
        return self.seen == 1 or bool((abs(self.state[1, :2]) > FAST * self.state[0, 2:]).any())

    def advance(self) -> None:
        """x ← F·x and P ← F·P·Fᵀ + Q."""
        if self.unseen:
            self.state[1, 2:] = 0  # what slid behind something had a shrinking box, and does not go on shrinking
        self.state, self.doubt = MOTION @ self.state, MOTION @ self.doubt @ MOTION.T + DRIFT
        self.unseen += 1

    def correct(self, cxcywh: np.ndarray, label: int) -> None:
        """With H = (1, 0) and the gain K = P·Hᵀ / (H·P·Hᵀ + R): x ← x + K·(box - H·x) and P ← P - K·H·P."""
        gain = self.doubt[:, :1] / (self.doubt[0, 0] + JITTER)
        self.state, self.doubt = self.state + gain * (cxcywh - self.state[0]), self.doubt - gain * self.doubt[0]
        self.label, self.seen, self.unseen = label, self.seen + 1, 0


class Tracker:
    def __init__(self, threshold: float, ids: Iterator[int] | None = None) -> None:
        """Only a box with a score of `threshold` starts a track. Trackers that share `ids` never give the same."""
        self.threshold, self.ids = threshold, ids or itertools.count(1)
        self.tracks: list[Track] = []
        self.is_first = True

    def update(self, boxes: Boxes) -> np.ndarray:
        """The id (N,) of each box of the next frame, or NO_ID. An object gets one in its second frame in a row."""
        for track in self.tracks:
            track.advance()
        owners, places = self.assign(boxes), xyxy_to_cxcywh(boxes.xyxy)
        ids = np.full(len(boxes), NO_ID)
        for box, (place, label) in enumerate(zip(places, boxes.labels.tolist())):
            if owner := owners.get(box):
                owner.correct(place, label)
            elif boxes.scores[box] >= self.threshold:
                self.tracks.append(Track(place, label))
                owner = self.tracks[-1] if self.is_first else None
            if owner:
                ids[box] = owner.id = owner.id or next(self.ids)
        self.tracks = [track for track in self.tracks if track.unseen <= (PATIENCE if track.id else 0)]
        self.is_first = False
        return ids

    def assign(self, boxes: Boxes) -> dict[int, Track]:
        """The track of each box that has one. The likelier pairs are tried first."""
        sure, weak = np.flatnonzero(boxes.scores >= self.threshold), np.flatnonzero(boxes.scores < self.threshold)
        known, new = [track for track in self.tracks if track.id], [track for track in self.tracks if not track.id]
        just_seen = [track for track in known if track.unseen == 1]
        jumpy = [track for track in just_seen + new if track.may_jump]
        owners: dict[int, Track] = {}
        for tracks, choices, least, reach in [
            (known, sure, SURE_IOU, 1),
            (just_seen, weak, WEAK_IOU, 1),
            (new, sure, SURE_IOU, 1),
            (jumpy, sure, SURE_IOU, REACH),
        ]:
            tracks = [track for track in tracks if track not in owners.values()]
            free = [box for box in choices.tolist() if box not in owners]
            owners |= {free[box]: tracks[track] for track, box in pair(tracks, boxes[free], least, reach)}
        return owners


def pair(tracks: list[Track], boxes: Boxes, least: float, reach: float) -> list[tuple[int, int]]:
    """Indices of tracks and boxes, one to one, with the most overlap in all. No pair has an IoU under `least`."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only tracking needs it

    guesses, growth = np.reshape([track.state[0] for track in tracks], (-1, 4)), [1, 1, reach, reach]
    overlap = iou(cxcywh_to_xyxy(guesses * growth), cxcywh_to_xyxy(xyxy_to_cxcywh(boxes.xyxy) * growth))
    overlap[np.not_equal.outer([track.label for track in tracks], boxes.labels)] /= 2
    pairs = zip(*linear_sum_assignment(np.maximum(overlap - least, 0), maximize=True))
    return [(track, box) for track, box in pairs if overlap[track, box] > least]
