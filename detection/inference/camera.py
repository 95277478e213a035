"""A camera as a video that never falls behind: a thread takes every frame, and only the newest is kept."""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from detection.errors import InputError, require
from detection.inference.frames import Frame
from detection.inference.video import Video


def is_camera(source: Any) -> bool:
    """A number is a camera, unless a file or folder has that name."""
    return type(source) is int or isinstance(source, str) and source.isdecimal() and not Path(source).exists()


def device(av: Any, number: int) -> tuple[str, str, dict[str, str]]:
    """FFmpeg's name for a camera on this system, its driver, and that driver's options."""
    if sys.platform == "darwin":
        return f"{number}:none", "avfoundation", {"framerate": "30"}  # its cameras refuse the default of 29.97
    if sys.platform == "win32":
        names = [each.name for each in av.enumerate_input_devices("dshow") if "video" in each.media_types]
        if number >= len(names):
            raise InputError(f"camera {number}: there are only {len(names)}, counted from 0")
        return f"video={names[number]}", "dshow", {}
    return f"/dev/video{number}", "v4l2", {}


@contextmanager
def open_camera(number: int) -> Iterator[Video]:
    av = require("av", extra="video", purpose="a camera")
    try:
        name, driver, options = device(av, number)
        with av.open(name, format=driver, options=options) as source, ThreadPoolExecutor(1) as thread:
            camera = Camera(source, f"camera{number}", thread)
            try:
                yield camera
            finally:
                camera.stop.set()  # the thread has to end before the device is closed under it
    except av.FFmpegError as error:
        raise InputError(f"camera {number} cannot be read: {error.strerror}") from error


class Camera(Video):
    def __init__(self, source: Any, name: str, thread: ThreadPoolExecutor) -> None:
        super().__init__(source, name)
        self.stop = threading.Event()
        self.newest: SimpleQueue[tuple[int, float, Any] | None] = SimpleQueue()  # None ends it
        self.reading = thread.submit(self.keep_newest)

    def __iter__(self) -> Iterator[Frame]:
        for index, seconds, frame in iter(self.newest.get, None):
            yield Frame(self.upright(frame), self.name, None, index, seconds, is_live=True)
        self.reading.result()  # raises the thread's error, such as that of a pulled plug

    def keep_newest(self) -> None:
        try:
            for index, (seconds, frame) in enumerate(self.decoded()):
                with suppress(Empty):
                    self.newest.get_nowait()
                self.newest.put((index, seconds, frame))
        finally:
            self.newest.put(None)

    def packets(self) -> Iterator[Any]:
        while not self.stop.is_set():
            try:
                for packet in self.source.demux(self.stream):
                    if self.stop.is_set():
                        break
                    self.clock.retime(packet)
                    yield packet
                return
            except BlockingIOError:  # macOS does not wait for the next frame
                self.stop.wait(0.005)
