"""Videos, a frame at a time: read as a player shows them, and written as H.264 in MP4. It needs PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.errors import InputError, require

SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".3gp"}
SOUND = {"aac", "mp3", "ac3", "eac3", "opus"}  # what MP4 can hold as it is
TICK = Fraction(1, 90_000)  # seconds; the copy's times are whole numbers of these
BT709 = 1  # FFmpeg's number for the colours of HD video


def is_video(path: str) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


@contextmanager
def open_video(path: str) -> Iterator[Video]:
    av = require("av", extra="video", purpose=f"{path}: video")
    try:
        with av.open(Path(path), options={"protocol_whitelist": "file"}) as source:  # a playlist could name a URL
            if not source.streams.video:
                raise InputError(f"{path}: it has no pictures")
            yield (video := Video(source))
            if video.tick < 0:
                raise InputError(f"{path}: none of its frames can be read")
    except av.FFmpegError as error:
        raise InputError(f"{path}: {error.strerror}") from error


class Video:
    """Iterating gives each frame's time in seconds, and its picture. Within `copy_to`, `write` adds one to a copy."""

    def __init__(self, source: Any) -> None:
        self.source, self.stream = source, source.streams.video[0]
        self.rate = self.stream.guessed_rate or 25
        self.start = Fraction(source.start_time or 0, 1_000_000)
        self.tick = -1  # the latest frame's time
        self.length = self.stream.frames or None  # not every file tells
        self.sounds: dict[Any, Any] = {}  # each stream that is copied, and its copy

    def __iter__(self) -> Iterator[tuple[float, Image.Image]]:
        for packet in self.source.demux(self.stream, *self.sounds):
            if packet.stream is self.stream:
                for frame in packet.decode():
                    self.advance(frame)
                    yield float(self.tick * TICK), self.upright(frame)
            elif packet.dts is not None:
                self.copy_sound(packet)

    def advance(self, frame: Any) -> None:
        """A frame keeps its time, since frame rates vary. One with none, or out of turn, follows the last."""
        told = -1 if frame.pts is None else round((frame.pts * self.stream.time_base - self.start) / TICK)
        self.tick = told if told > self.tick else 0 if self.tick < 0 else self.tick + round(1 / (self.rate * TICK))

    def upright(self, frame: Any) -> Image.Image:
        """With square pixels. A phone stores what its sensor saw, and a matrix: (x, y) shows at (ax + cy, bx + dy)."""
        pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * (self.stream.sample_aspect_ratio or 1)))
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return Image.fromarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])

    @contextmanager
    def copy_to(self, path: Path) -> Iterator[None]:
        """A new file. If the work stops early, it holds the frames so far, and plays."""
        import av

        with path.open("xb") as file, av.open(file, "w", "mp4") as self.copy:
            self.encoder = self.copy.add_stream("libx264", self.rate, {"preset": "veryfast"}, time_base=TICK)
            kept = [stream for stream in self.source.streams.audio if stream.cctx.codec.canonical_name in SOUND]
            self.sounds = {stream: self.copy.add_stream_from_template(stream, opaque=True) for stream in kept}
            self.waiting: list[Any] = []
            try:
                yield
            finally:
                if self.encoder.cctx.is_open:
                    self.copy.mux(self.encoder.encode())  # the frames that it still holds
                    self.copy.mux(self.waiting)
                else:
                    file.close()
                    path.unlink()

    def write(self, picture: Image.Image) -> None:
        """Add a picture to the copy, at the time of the latest frame."""
        import av

        margins = (0, picture.height % 2), (0, picture.width % 2), (0, 0)  # colour is stored for 2×2 pixels at a time
        frame = av.VideoFrame.from_ndarray(np.pad(np.asarray(picture), margins, "edge"), "rgb24")
        if not (codec := self.encoder.cctx).is_open:
            codec.width, codec.height, codec.colorspace = frame.width, frame.height, BT709
        frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
        frame.pts, frame.time_base = self.tick, TICK
        self.copy.mux([*self.encoder.encode(frame), *self.waiting])
        self.waiting.clear()

    def copy_sound(self, packet: Any) -> None:
        shift = round(self.start / packet.time_base)
        packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, self.sounds[packet.stream]
        self.waiting.append(packet)  # for a frame, since the file cannot start before the pictures' size is known
