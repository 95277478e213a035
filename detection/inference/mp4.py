"""Writing a video's drawn copy: H.264 in MP4, with the times and the sound of the original. It needs PyAV."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps

from detection.inference.video import TICK, Video

PLAYABLE = {"aac", "mp3", "ac3", "eac3", "opus"}  # sound that players expect in an MP4 file
SAMPLE_RATE = 48_000  # of other sound, which becomes AAC
BT709 = 1  # FFmpeg's number for the colours of HD video


@contextmanager
def write_copy(video: Video, path: Path) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives the function that adds a picture. If the work stops early, the file holds those so far, and plays."""
    with path.open("xb") as file, av.open(file, "w", "mp4") as container:
        copy = Copy(video, container)
        try:
            yield copy.write
        finally:
            if copy.encoder.cctx.is_open:
                copy.finish()
            else:
                file.close()
                path.unlink()


class Copy:
    def __init__(self, video: Video, container: Any) -> None:
        self.video, self.container, video.keeps_sound = video, container, True
        self.encoder = container.add_stream("libx264", video.rate, {"preset": "veryfast"}, time_base=TICK)
        self.resampler = cache(lambda *source: av.AudioResampler("fltp", "stereo", SAMPLE_RATE))  # each takes one kind
        self.sounds: dict[Any, Any] = {}  # each stream of the original, and its copy
        self.encoded: dict[Any, int] = {}  # the copies that are encoded anew, and the sample that each has come to
        for stream in video.source.streams.audio:
            if not stream.cctx:
                video.losses.append(f"the sound of stream {stream.index} was dropped: there is no decoder for it")
            elif not video.clock.joinable and fits_mp4(stream):  # sound may change at a join, and in MP4 it cannot
                self.sounds[stream] = container.add_stream_from_template(stream, opaque=True)
            else:
                self.sounds[stream] = container.add_stream("aac", SAMPLE_RATE, layout="stereo")
                self.encoded[self.sounds[stream]] = 0

    def write(self, picture: Image.Image, seconds: float) -> None:
        """Add a picture at this time, and the sound that has been read. All are fitted into the size of the first."""
        margins = (0, picture.height % 2), (0, picture.width % 2), (0, 0)  # colour is stored for 2×2 pixels at a time
        picture = Image.fromarray(np.pad(np.asarray(picture), margins, "edge"))
        if not (codec := self.encoder.cctx).is_open:
            codec.width, codec.height, codec.colorspace = *picture.size, BT709
        frame = av.VideoFrame.from_image(ImageOps.pad(picture, (codec.width, codec.height)))
        frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
        frame.pts, frame.time_base = round(seconds / TICK), TICK
        self.container.mux(self.encoder.encode(frame))
        self.write_sound()

    def write_sound(self) -> None:
        while self.video.sound:
            packet = self.video.sound.pop(0)
            with self.video.skipping("sound"):
                if (copy := self.sounds.get(packet.stream)) in self.encoded:
                    self.encode_sound(packet, copy)
                elif copy:
                    packet.stream = copy
                    self.container.mux(packet)

    def encode_sound(self, packet: Any, copy: Any) -> None:
        for frame in packet.decode():
            resampler = self.resampler(copy, frame.format.name, frame.layout.name, frame.sample_rate)
            for resampled in resampler.resample(frame):
                start = max(round((resampled.time or 0) * SAMPLE_RATE), self.encoded[copy])  # sounds cannot overlap
                resampled.pts, resampled.time_base = start, Fraction(1, SAMPLE_RATE)
                self.encoded[copy] = start + resampled.samples
                self.container.mux(copy.encode(resampled))

    def finish(self) -> None:
        """Write the sound after the last frame, and what the encoders still hold."""
        self.write_sound()
        for stream in self.encoder, *self.encoded:
            self.container.mux(stream.encode())


def fits_mp4(stream: Any) -> bool:
    """Whether this sound can be copied as it is. The codec alone does not tell: MP3 at 8 kHz cannot."""
    with suppress(av.FFmpegError, ValueError), av.open(io.BytesIO(), "w", "mp4") as trial:
        trial.add_stream_from_template(stream, opaque=True)
        trial.start_encoding()
        return stream.cctx.codec.canonical_name in PLAYABLE
    return False
