"""Reading a video, a frame at a time and as a player shows it. It needs PyAV."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.errors import InputError, require
from detection.inference.frames import Frame, SameFile

SUFFIXES = """.mp4 .m4v .mov .qt .3gp .3g2 .f4v .mj2 .mkv .webm .avi .divx .wmv .asf .flv .ogv .ogm .rm .rmvb .mxf .nut
    .ts .mts .m2ts .m2t .tod .mod .mpg .mpeg .m1v .m2v .vob .wtv .dv .dav .h264 .264 .h265 .265 .hevc .ivf .obu .y4m
    .mjpg .mjpeg"""
TICK = Fraction(1, 90_000)  # seconds; the times of frames are whole numbers of these
PATIENCE = 1000  # errors in reading, after which the rest of a file is given up


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in SUFFIXES.split()


@contextmanager
def open_video(path: str) -> Iterator[Video]:
    """At its end, one line tells what was lost to damage."""
    av = require("av", extra="video", purpose=f"{path}: video")
    # A playlist could name a URL, and the parts of a joined file may number their streams differently.
    options = {"protocol_whitelist": "file", "merge_pmt_versions": "1"}
    try:
        with av.open(Path(path), options=options) as source:
            yield (video := Video(source, path))
    except av.FFmpegError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if video.tick < 0:
        raise InputError(f"{path}: none of its frames can be read")
    if (video.has_errors or video.has_gaps and not video.clock.jumps) and not video.damaged:  # a join has a gap
        video.losses.append("it is damaged, so frames may be missing or spoiled")
    video.losses += [f"damaged {kind} packets were dropped: {count}" for kind, count in video.damaged.items()]
    if video.losses:
        print(f"warning: {path}: {'; '.join(video.losses)}", file=sys.stderr)


@contextmanager
def logged_warnings(log: Any) -> Iterator[list[tuple[int, str, str]]]:
    """Level, name and message of each. FFmpeg steps over most damage by itself, and only its log tells."""
    level, skips = log.get_level(), log.get_skip_repeated()
    log.set_level(log.WARNING)
    log.set_skip_repeated(False)
    try:
        with log.Capture(local=False) as lines:
            yield lines
    finally:
        log.set_level(level)
        log.set_skip_repeated(skips)


class Video:
    """Iterating gives every frame that can be decoded."""

    def __init__(self, source: Any, name: str) -> None:
        self.source, self.name, self.stream, self.clock = source, name, source.streams.best("video"), Clock(source)
        if self.stream is None:
            raise InputError(f"{name}: it has no pictures")
        if self.stream.cctx is None:
            raise InputError(f"{name}: there is no decoder for its pictures")
        self.rate = self.stream.guessed_rate or 25
        self.tick = -1  # the latest frame's time
        self.sound: list[Any] = []  # the packets that a copy has yet to take
        self.keeps_sound = False  # whether there is a copy to take them
        self.damaged: Counter[str] = Counter()  # packets, by kind
        self.has_errors = self.has_gaps = False  # in FFmpeg's log
        self.losses: list[str] = []  # what to tell the user

    def __iter__(self) -> Iterator[Frame]:
        replay = Replay(SameFile(self.name))
        for index, (seconds, frame) in enumerate(iter(partial(self.listening, self.decoded()), None)):
            yield Frame(self.upright(frame), self.name, partial(replay.picture, index), index, seconds)

    def listening(self, frames: Iterator[tuple[float, Any]]) -> tuple[float, Any] | None:
        """The next frame. There is one log for all videos, so it is ours only while we decode."""
        from av import logging

        with logged_warnings(logging) as log:
            frame = next(frames, None)
        self.has_errors |= any(level <= logging.ERROR for level, _, _ in log)
        self.has_gaps |= any("Packet corrupt" in text for _, _, text in log)
        return frame

    def decoded(self) -> Iterator[tuple[float, Any]]:
        """The time in seconds of each frame, and the frame as FFmpeg has it."""
        for packet in self.packets():
            if packet and packet.stream is not self.stream:
                self.sound += [packet] if self.keeps_sound else []
                continue
            with self.skipping("video"):
                for frame in self.stream.decode(packet):
                    self.advance(frame)
                    yield float(self.tick * TICK), frame
            if packet is None:
                self.stream.cctx.flush_buffers()  # ready for the next recording

    def packets(self) -> Iterator[Any]:
        """Compressed pictures and sound. None ends a recording: it makes the decoder give up its last frames."""
        for _ in range(PATIENCE):
            with self.skipping("video"):
                for packet in self.source.demux(self.stream, *self.source.streams.audio):
                    if self.clock.retime(packet) and packet.stream is self.stream and packet.is_keyframe:
                        yield None
                    if packet.size:  # an empty one would end the decoding
                        yield packet
                break
        yield None

    @contextmanager
    def skipping(self, kind: str) -> Iterator[None]:
        """Count a packet that FFmpeg refuses, and go on."""
        from av import FFmpegError

        try:
            yield
        except FFmpegError:
            self.damaged[kind] += 1

    def advance(self, frame: Any) -> None:
        """A frame keeps its time, since frame rates vary. One with none, or out of turn, follows the last."""
        told = -1 if frame.pts is None else round(frame.pts * self.stream.time_base / TICK)
        self.tick = told if told > self.tick else 0 if self.tick < 0 else self.tick + round(1 / (self.rate * TICK))

    def upright(self, frame: Any) -> Image.Image:
        """With square pixels. A phone stores what its sensor saw, and a matrix: (x, y) shows at (ax + cy, bx + dy)."""
        aspect = (self.stream.cctx if self.clock.joinable else self.stream).sample_aspect_ratio or 1
        pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * aspect))
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        return Image.fromarray(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])


class Replay:
    """Reads the frames of old results again. It is quick in their order; to go back, it starts anew."""

    def __init__(self, file: SameFile) -> None:
        self.file, self.index = file, -1
        self.rest: Iterator[Callable[[], Image.Image]] | None = None

    def picture(self, index: int) -> Image.Image:
        self.file.check()
        if self.rest is None or index < self.index:
            self.rest, self.index = self._pictures(str(self.file.path)), -1
        while self.index < index:
            self.latest, self.index = next(self.rest), self.index + 1
        return self.latest()

    @staticmethod
    def _pictures(path: str) -> Iterator[Callable[[], Image.Image]]:
        with open_video(path) as video:
            for _, frame in video.decoded():
                yield partial(video.upright, frame)  # most are passed over, and need not be made

    def __reduce__(self) -> tuple[Any, ...]:
        return Replay, (self.file,)  # without the open file


class Clock:
    """Moves the times of packets so that they start at 0, and run on where two recordings were joined."""

    def __init__(self, source: Any) -> None:
        from av.format import Flags

        self.joinable = Flags.ts_discont in Flags(source.format.flags)  # such as .ts and .mpg
        self.shift = -Fraction(source.start_time or 0, 1_000_000)  # seconds to add, in the latest recording
        self.jumps = 0
        self.end = Fraction(0)  # of all packets so far
        self.latest: dict[Any, tuple[Fraction, Fraction]] = {}  # by stream: its latest time, and the shift in that

    def retime(self, packet: Any) -> bool:
        """Returns whether its time had jumped. A packet is decoded at its dts and shown at its pts."""
        dts, pts, unit = packet.pts if packet.dts is None else packet.dts, packet.pts, packet.time_base
        if dts is None:
            return False
        if pts is None or self.is_jump((pts - dts) * unit):  # one of the two is damaged
            pts = dts
        last, shift = self.latest.get(packet.stream, (dts * unit + self.shift, self.shift))
        if jumped := self.is_jump(dts * unit + shift - last):
            if self.is_jump(dts * unit + self.shift - last):  # the first stream to jump sets the shift for them all
                self.shift = self.end - dts * unit
            shift = self.shift
            self.jumps += 1
        self.latest[packet.stream] = dts * unit + shift, shift
        self.end = max(self.end, (pts + (packet.duration or 1)) * unit + shift)
        packet.dts, packet.pts = dts + round(shift / unit), pts + round(shift / unit)
        return jumped

    def is_jump(self, seconds: Fraction) -> bool:
        """A format that is not made for joining may pause for long, and its dts may be only a guess."""
        earliest, latest = (0, 10) if self.joinable else (-1, 6 * 3600)  # MP4 can hold a frame for 2**31 ticks
        return not earliest <= seconds < latest
