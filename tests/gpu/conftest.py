from tests.detection.conftest import scenes, tiny_backbones  # noqa: F401
