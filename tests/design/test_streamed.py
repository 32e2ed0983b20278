"""Data that is read a block of rows at a time."""

import jax
import numpy as np
import pytest
import support
from reference import assert_optimal
from storages import N, P, Sliced, assert_matches_the_reference, awkward, stream_in_blocks_of

import jaxreg
from jaxreg._runtime import limits

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{support.GRID_END}")
BLOCK = 60


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    stream_in_blocks_of(BLOCK, monkeypatch)


@pytest.fixture(params=["memmap", "big-endian memmap by columns", "zarr", "h5py"])
def on_disk(request, tmp_path):
    """A model, and its `X` in a file."""
    model, file = awkward(), tmp_path / "X.npy"
    X = model.X.astype(np.float32)
    model = model.but(X=X.astype(float))
    if request.param == "h5py":
        with pytest.importorskip("h5py").File(file, "w") as opened:
            yield model, opened.create_dataset("X", data=X, chunks=(17, P), compression="gzip")
    elif request.param == "zarr":
        yield model, pytest.importorskip("zarr").create_array(str(file), data=X, chunks=(17, 5))
    else:
        np.save(file, X if request.param == "memmap" else np.asfortranarray(X, ">f4"))
        yield model, np.load(file, mmap_mode="r")


def test_files_match_the_reference(on_disk):
    assert_matches_the_reference(*on_disk)


@pytest.mark.slow
@pytest.mark.parametrize(("n_alphas", "folds"), [(3, 2), (60, 10)])
def test_the_squared_loss_takes_four_passes_whatever_the_folds_and_alphas(n_alphas, folds):
    model = awkward(n=1500)
    X = Sliced(model.X)
    assert jaxreg.cross_validate(X, model.y, n_alphas, folds=folds).fold_converged.all()
    assert X.passes < 4.1  # A few rows are read for the centre.
    assert max(X.reads) <= BLOCK


@pytest.mark.slow
def test_other_losses_take_one_pass_a_round_for_all_lanes(monkeypatch):
    model, programs = awkward("logistic", n=1500), []
    X = Sliced(model.X)
    support.watch_programs(monkeypatch, lambda name, _: programs.append(name))
    assert support.cross_validate(model.but(X=X)).fold_converged.all()
    # Two to set up, one for the first Hessian, three for the certificate and one to score.
    assert round(X.passes) == programs.count("advance") + 7


@pytest.mark.slow
def test_an_array_too_large_for_the_device_is_streamed_under_gpu_settings(
    monkeypatch, gpu_settings
):
    model, programs = awkward("logistic"), []
    gpu_settings()
    support.tune(monkeypatch, memory=model.X.nbytes, read_bytes=8 * P * BLOCK)
    support.watch_programs(monkeypatch, lambda name, _: programs.append(name))
    assert_matches_the_reference(model, model.X)
    assert "_fused_pass" in programs


def test_a_small_file_is_read_once(monkeypatch):
    support.tune(monkeypatch, read_whole_bytes=2**20)
    model = awkward()
    X = Sliced(model.X)
    assert_optimal(model, support.fit_path(model.but(X=X)))
    assert X.passes == 1


def test_the_progress_bar_follows_the_passes(capsys):
    model = awkward()
    support.cross_validate(model.but(X=Sliced(model.X)), progress=True)
    assert f"pass 4, row {N} of {N}" in capsys.readouterr().err


@pytest.mark.parametrize("error", [OSError("the disk is gone"), KeyboardInterrupt()])
def test_an_error_in_reading_reaches_the_caller_and_spoils_nothing(error):
    class Failing(Sliced):
        def __getitem__(self, rows):
            if self.passes > 2:
                raise error
            return super().__getitem__(rows)

    model = awkward()
    with pytest.raises(type(error)):
        support.cross_validate(model.but(X=Failing(model.X)))
    assert_optimal(model, support.cross_validate(model.but(X=Sliced(model.X))).path)


def test_an_array_shorter_than_its_shape_is_refused():
    model = awkward()
    X = Sliced(model.X[:-3])
    X.shape = model.X.shape
    with pytest.raises(ValueError, match=r"X has shape \(203, 12\), but X\[\d+:203\] has shape"):
        support.fit(model.but(X=X), 0.1)


def test_a_call_that_needs_all_rows_in_memory_says_so(monkeypatch):
    model = awkward()
    monkeypatch.setattr(limits, "memory_left", lambda: model.X.nbytes // 2)
    with pytest.raises(ValueError, match=r"reads X into memory.*folds that are refitted"):
        support.cross_validate(model.but(X=Sliced(model.X)), folds="loo")


def test_streaming_without_a_cpu_backend_names_the_remedy(monkeypatch):
    def devices(backend=None, usual=jax.local_devices):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return usual(backend=backend)

    support.tune(monkeypatch, read_whole_bytes=0)
    monkeypatch.setattr(jax, "local_devices", devices)
    with pytest.raises(RuntimeError, match=r"JAX_PLATFORMS.*'cuda,cpu'"):
        support.fit_path((model := awkward()).but(X=Sliced(model.X)))
