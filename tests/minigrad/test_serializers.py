import os

import h5py
import numpy as np
import pytest

import minigrad.functions as F
import minigrad.layers as L
from minigrad import WeightsError, serializers
from minigrad.models import Sequential

X = np.random.default_rng(0).standard_normal((2, 3, 6, 6), np.float32)


def network(width=4):
    model = Sequential(L.Conv2d(8, 3), L.BatchNorm(), F.flatten, L.Linear(width))
    model.never_called = L.Linear(2)
    return model


@pytest.fixture
def saved(tmp_path):
    model = network()
    model(X)
    model.save_weights(tmp_path / "重み.h5")
    return model, tmp_path / "重み.h5"


def test_weights_load_into_a_model_that_was_never_called(saved):
    model, path = saved
    fresh = network()
    fresh.load_weights(path)
    for name, param in fresh.named_params().items():
        assert np.array_equal(param.data, model.named_params()[name].data)
    assert np.array_equal(fresh(X).data, model(X).data)


def test_a_file_for_another_model_is_refused_by_name_and_changes_nothing(saved):
    wider, longer = network(5), network()
    longer.extra = L.Linear(1)
    for model, message in [(wider, r"layers/3/W.*\(128, 4\)"), (longer, "no weights for extra/W")]:
        with pytest.raises(WeightsError, match=message):
            model.load_weights(saved[1])
        assert model.layers[0].W.data is None
    with pytest.raises(WeightsError, match="another model"):
        Sequential(L.Conv2d(8, 3)).load_weights(saved[1])


def test_a_flipped_bit_or_a_cut_is_noticed(saved):
    model, path = saved
    whole = path.read_bytes()
    for marker in (model.layers[3].W.data.tobytes()[:16], b"format_version"):
        damaged = bytearray(whole)
        damaged[whole.index(marker)] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(WeightsError, match="damaged"):
            network().load_weights(path)
    path.write_bytes(whole[:-100])
    with pytest.raises(WeightsError, match="damaged"):
        network().load_weights(path)


def test_missing_foreign_later_and_linked_files_are_refused(saved, tmp_path):
    with pytest.raises(WeightsError, match="no such file"):
        network().load_weights(tmp_path / "other.h5")
    for attributes, message in [
        ({}, "not one that minigrad wrote"),
        ({"format": np.bytes_("minigrad"), "format_version": 99}, "version 99"),
        ({"format": np.bytes_("minigrad"), "format_version": 1}, "link"),
    ]:
        with h5py.File(tmp_path / "other.h5", "w") as file:
            file.attrs.update(attributes)
            file["weights"] = h5py.ExternalLink(saved[1], "weights")
        with pytest.raises(WeightsError, match=message):
            network().load_weights(tmp_path / "other.h5")


def test_a_failed_save_leaves_the_earlier_file(saved):
    _, path = saved
    before = path.read_bytes()
    with pytest.raises(TypeError):
        serializers.save_arrays(path, {"good": X, "bad": np.array([object()])})
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_what_a_killed_program_left_is_swept_up_but_not_what_another_is_writing(tmp_path):
    old, fresh = tmp_path / ".a[1].h5.00000000.partial", tmp_path / ".a[1].h5.11111111.partial"
    old.touch(), fresh.touch(), os.utime(old, (0, 0))
    serializers.save_arrays(tmp_path / "a[1].h5", {"x": X})
    assert set(tmp_path.iterdir()) == {fresh, tmp_path / "a[1].h5"}
