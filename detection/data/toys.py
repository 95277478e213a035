"""Toy cars and the clutter around them, as small 3D models that Pillow paints face by face.

A toy is a list of parts, each painted over the ones before it. It is about 1 long, along x; y is across and z is up.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFilter

KINDS = ["saloon", "racer", "truck", "bus"]
PAINTS = [(226, 44, 40), (250, 130, 28), (252, 204, 36), (48, 172, 84), (36, 112, 224), (146, 82, 204), (30, 184, 194)]
WHITE, GLASS, TYRE, STEEL = (244, 242, 234), (52, 82, 112), (40, 40, 46), (196, 202, 210)
HEADLIGHT, TAIL_LIGHT = (255, 248, 190), (170, 16, 20)

TILT = 0.75  # of the camera, in radians from straight down
CAMERA = np.array([0, -np.sin(TILT), np.cos(TILT)])
LIGHT = np.array([-0.42, -0.1, 0.9])
TO_PICTURE = np.array([[1, 0], [0, -np.cos(TILT)], [0, -np.sin(TILT)]])
TO_SHADOW = (np.eye(3) - np.outer([0, 0, 1], LIGHT / LIGHT[2])) @ TO_PICTURE  # follow the light down to the floor
OVERSAMPLE = 3  # Pillow's polygons have jagged edges, so we paint them larger and shrink the result


class Part(NamedTuple):
    faces: np.ndarray  # (N, 4, 3): the corners of N quadrilaterals
    normals: np.ndarray  # (N, 3): the way each one looks
    colours: np.ndarray  # (N, 3)


class Sprite(NamedTuple):
    picture: Image.Image  # RGBA, cropped to the toy
    shadow: Image.Image  # a mask that reaches `margin` pixels further on every side
    margin: int


def solid(rings: ArrayLike, colours: ArrayLike) -> Part:
    """The convex solid around a stack of rings (R, K, 3), in one colour or in one for each of its K sides."""
    rings = np.asarray(rings)
    half = rings.shape[1] // 2
    turned = np.roll(rings, -1, axis=1)
    sides = np.stack([rings[:-1], turned[:-1], turned[1:], rings[1:]], axis=2).reshape(-1, 4, 3)
    # The first and last rings are closed with strips, so that every face has four corners.
    ends = rings[[0, -1]][:, [[k, k + 1, -k - 2, -k - 1] for k in range(half - 1)]].reshape(-1, 4, 3)
    faces = np.concatenate([sides, ends])
    normals = np.cross(faces[:, 2] - faces[:, 0], faces[:, 3] - faces[:, 1])
    outward = np.sign((normals * (faces[:, 0] - rings.mean((0, 1)))).sum(1))
    normals *= (outward / np.linalg.norm(normals, axis=1))[:, None]
    return Part(faces, normals, np.resize(colours, (len(faces), 3)))


def outline(back: float, front: float, side: float, z: float, radius: float = 0.04) -> list[list[float]]:
    """A level rectangle from -side to side, with rounded corners: a ring of 12 points."""
    x0, x1, y = back + radius, front - radius, side - radius
    centres = np.repeat([[x1, y], [x0, y], [x0, -y], [x1, -y]], 3, axis=0)
    angles = np.radians([0, 45, 90, 90, 135, 180, 180, 225, 270, 270, 315, 360])
    return [[x + radius * np.cos(a), y + radius * np.sin(a), z] for (x, y), a in zip(centres, angles)]


def block(back: float, front: float, side: float, bottom: float, top: float, colour: ArrayLike) -> Part:
    """A box with rounded corners and a bevel around the top, which catches the light."""
    walls = [outline(back, front, side, z) for z in (bottom, top - 0.02)]
    return solid([*walls, outline(back + 0.02, front - 0.02, side - 0.02, top, 0.025)], colour)


def lathe(axis: int, centre: ArrayLike, profile: ArrayLike, colour: ArrayLike, sides: int = 14) -> Part:
    """A round solid along an axis (0 for x), from its profile: pairs of distance along the axis and radius."""
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    along, around = np.eye(3)[axis], np.insert([np.cos(angles), np.sin(angles)], axis, 0, axis=0).T
    return solid([centre + distance * along + radius * around for distance, radius in np.asarray(profile)], colour)


def sticker(normal: tuple[int, int, int], centre: ArrayLike, size: tuple[float, float], colour: ArrayLike) -> Part:
    """A flat rectangle, seen only from the side that `normal` points to."""
    edges = np.eye(3)[np.equal(normal, 0)] * np.array(size)[:, None] / 2
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ edges + np.asarray(centre)
    return Part(corners[None], np.array([normal]), np.array([colour]))


def cabin(back: float, front: float, side: float, bottom: float, top: float, rake: float, paint: tuple) -> list[Part]:
    """Windows that lean in by `rake`, with a pillar at each corner and a roof."""
    roof = (back + 0.7 * rake, front - rake, side - 0.25 * rake)
    windows = solid([outline(back, front, side, bottom, 0.03), outline(*roof, top, 0.03)], [paint, paint, GLASS])
    return [windows, block(*roof, top - 0.005, top + 0.025, paint)]


def wheels(y: float, radius: float) -> list[Part]:
    """The two wheels that stand out from the body's side at `y`."""
    out = np.sign(y)
    tyre = [(0, radius), (0.04 * out, radius), (0.055 * out, 0.8 * radius)]
    hub = [(0.055 * out, 0.55 * radius), (0.065 * out, 0.3 * radius)]
    pieces = [(tyre, TYRE), (hub, STEEL)] if y < 0 else [(tyre, TYRE)]  # the hubs on the far side never show
    return [lathe(1, (x, y, radius), profile, colour) for x in (-0.3, 0.3) for profile, colour in pieces]


def top_of_car(kind: str, side: float, deck: float, paint: tuple, trim: tuple) -> list[list[Part]]:
    """What stands on the body, whose top is at the height `deck`: groups of parts, from the front to the back."""
    if kind == "saloon":
        return [cabin(-0.36, 0.24, side - 0.02, deck, deck + 0.14, 0.14, paint)]
    if kind == "racer":
        wing = [block(-0.47, -0.38, 0.1, deck, deck + 0.1, TYRE), block(-0.52, -0.37, 0.25, 0.26, 0.29, trim)]
        canopy = solid([outline(-0.22, 0.2, 0.13, deck, 0.1), outline(-0.14, 0.04, 0.08, deck + 0.09, 0.06)], GLASS)
        return [[canopy], wing]
    if kind == "truck":
        cargo = block(-0.49, 0.08, side, deck, deck + 0.25, trim)
        band = sticker((0, -1, 0), (-0.205, -side, deck + 0.12), (0.48, 0.06), paint)
        return [cabin(0.11, 0.42, side - 0.02, deck, deck + 0.15, 0.06, paint), [cargo, band]]
    pillars = [sticker((0, -1, 0), (x, -side, deck + 0.06), (0.025, 0.12), paint) for x in np.linspace(-0.3, 0.3, 5)]
    hatches = [block(x, x + 0.2, 0.09, deck + 0.145, deck + 0.17, trim) for x in (-0.32, 0.1)]
    return [cabin(-0.49, 0.49, side - 0.005, deck, deck + 0.12, 0.02, paint) + pillars + hatches]


def car(rng: np.random.Generator, kind: str, heading: float) -> list[Part]:
    """A car in random colours, with its parts in the order that suits a car turned to `heading`."""
    paint, other = rng.permutation([*PAINTS, WHITE])[:2]
    trim = WHITE if rng.random() < 0.5 and tuple(paint) != WHITE else other
    side, radius = rng.uniform(0.17, 0.21), rng.uniform(0.09, 0.11)
    deck = {"saloon": 0.23, "racer": 0.17, "truck": 0.24, "bus": 0.27}[kind]
    body = [block(-0.5, 0.5, side, 0.06, deck, paint)]
    if kind == "racer" or rng.random() < 0.5:
        body += [sticker((0, 0, 1), (0, y, deck), (0.96, 0.045), trim) for y in (-0.04, 0.04)]
        body += [sticker((0, -1, 0), (0, -side, deck - 0.055), (0.9, 0.03), trim)]
    for end, lamp in (1, HEADLIGHT), (-1, TAIL_LIGHT):  # each end has two lamps, a grille and a bumper
        body += [sticker((end, 0, 0), (end / 2, y, deck - 0.05), (0.07, 0.05), lamp) for y in (-0.11, 0.11)]
        body += [sticker((end, 0, 0), (end / 2, 0, deck - 0.055), (0.11, 0.04), TYRE)]
        body += [sticker((end, 0, 0), (end / 2, 0, 0.07), (2 * side - 0.06, 0.03), STEEL)]
    top = top_of_car(kind, side, deck, paint, trim)
    if np.sin(heading) < 0:  # the front is the nearer end, so it is painted last
        top.reverse()
    return wheels(side, radius) + body + sum(top, []) + wheels(-side, radius)


def with_bands(part: Part, places: list[float]) -> Part:
    """The part with a white band around it at each of these places along x."""
    in_band = (abs(part.faces[..., 0].mean(1)[:, None] - places) < 0.05).any(1)
    return part._replace(colours=np.where(in_band[:, None], WHITE, part.colours))


def clutter(rng: np.random.Generator) -> list[Part]:
    """A ball, a crayon or a brick, in a car's colours so that colour alone does not find a car."""
    paint, shape = rng.choice(PAINTS), rng.choice(["ball", "crayon", "brick"])
    if shape == "ball":
        angles = np.linspace(0.05, np.pi - 0.05, 13)
        profile = 0.3 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        ball = lathe(0, (0, 0, 0.3), profile, paint, sides=24)
        return [with_bands(ball, [0])]
    if shape == "crayon":
        stick = [(x, 0.065) for x in (-0.6, -0.48, -0.42, 0.28, 0.34, 0.42)]
        crayon = lathe(0, (0, 0, 0.065), [*stick, (0.62, 0.015)], paint)
        return [with_bands(crayon, [-0.45, 0.31])]
    studs = rng.integers(2, 5)
    spots = [((i - (studs - 1) / 2) * 0.2, y, 0.22) for i in range(studs) for y in (-0.1, 0.1)]
    brick = block(-0.1 * studs - 0.02, 0.1 * studs + 0.02, 0.22, 0, 0.22, paint)
    return [brick, *(lathe(2, spot, [(0, 0.06), (0.035, 0.06), (0.045, 0.05)], paint, sides=10) for spot in spots)]


def shade(colours: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Faces are brighter the more they look at the light, and glint where they mirror it into the camera."""
    halfway = (LIGHT + CAMERA) / np.linalg.norm(LIGHT + CAMERA)
    brightness = 0.66 + 0.36 * normals @ LIGHT
    glint = 70 * np.maximum(normals @ halfway, 0) ** 24
    return np.clip(colours * brightness[:, None] + glint[:, None], 0, 255).astype(int)


def polygons(mode: str, size: np.ndarray, corners: np.ndarray, fills: list) -> Image.Image:
    """A new picture with these quadrilaterals (N, 4, 2) painted on it in order."""
    picture = Image.new(mode, tuple(size))
    pen = ImageDraw.Draw(picture)
    for points, fill in zip(corners.reshape(-1, 8).tolist(), fills):
        pen.polygon(points, fill)
    return picture


def render(parts: list[Part], heading: float, extent: int) -> Sprite:
    """The toy turned by `heading` radians, and scaled until the longer side of its picture is `extent` pixels."""
    faces, normals, colours = (np.concatenate(column) for column in zip(*parts))
    cos, sin = np.cos(heading), np.sin(heading)
    near = np.copysign(1, cos)  # mirrors the toy so that its -y side, which is painted last, is the one we see
    turn = np.array([[cos, sin, 0], [-sin * near, cos * near, 0], [0, 0, 1]])
    faces, normals = faces @ turn, normals @ turn
    seen, lit = normals @ CAMERA > 0, normals @ LIGHT > 0  # the other faces are behind these

    corners = faces[seen] @ TO_PICTURE
    origin, span = corners.min((0, 1)), np.ptp(corners, axis=(0, 1))
    scale = (extent - 1 / OVERSAMPLE) / span.max()
    size = (span * scale).astype(int) + 1
    fills = [(*colour, 255) for colour in shade(colours[seen], normals[seen]).tolist()]
    picture = polygons("RGBA", size * OVERSAMPLE, (corners - origin) * scale * OVERSAMPLE, fills).reduce(OVERSAMPLE)

    margin = extent // 3 + 2
    shadow = polygons("L", size + 2 * margin, (faces[lit] @ TO_SHADOW - origin) * scale + margin, [125] * lit.sum())
    return Sprite(picture, shadow.filter(ImageFilter.GaussianBlur(0.025 * extent)), margin)
