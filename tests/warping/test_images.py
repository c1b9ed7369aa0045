from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from scipy.ndimage import map_coordinates

from mpicpab import InputError
from mpicpab.io import images as reader
from mpicpab.io.images import read_image
from mpicpab.warping import images, maps
from tests.warping.conftest import known


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, "u1")


def dot(shape, at, width=1.5):
    """A blob at a place, x first."""
    return np.exp(-sum((i - x) ** 2 for i, x in zip(np.indices(shape), at[::-1], strict=True)) / 2 / width**2)


def centre(image):
    return np.array([np.sum(i * image) for i in np.indices(image.shape)])[::-1] / image.sum()


def grid(shape):
    return np.indices(shape)[::-1].reshape(len(shape), -1).T.astype(float)


@pytest.mark.parametrize("inverse", [False, True])
def test_a_dot_lands_where_its_point_is_sent(inverse, plane, warp):
    tifffile.imwrite("dot.tif", dot((90, 120), [70, 30]).astype("f4"))
    warp(plane, "dot.tif", "out.tif", inverse=inverse)
    out = tifffile.imread("out.tif")
    assert (out.shape, out.dtype) == ((90, 120), "f4")
    assert np.linalg.norm(centre(out) - plane.transform([[70, 30]], inverse)) < 0.05
    assert np.linalg.norm(centre(out) - plane.transform([[70, 30]], not inverse)) > 3


@pytest.mark.parametrize("out_scale", [None, 2])
def test_landmarks_on_a_thumbnail_warp_the_full_slide(out_scale, plane, warp):
    slide = dot((450, 600), [352, 152], 6).astype("f4")
    on_thumbnail = centre(slide.reshape(90, 5, 120, 5).mean(axis=(1, 3)))
    np.save("slide.npy", slide)
    np.savetxt("point.txt", [[352, 152]], header="x y")
    assert "pass --scale" in warp(plane, "slide.npy", "out.npy")
    assert "Note" not in warp(plane, "slide.npy", "out.npy", scale=5, out_scale=out_scale)
    out, factor = np.load("out.npy"), out_scale or 5
    shrunk = out.reshape(90, factor, 120, factor).mean(axis=(1, 3))
    assert np.linalg.norm(centre(shrunk) - plane.transform([on_thumbnail])) < 0.05
    warp(replace(plane, has_error_bars=False), "point.txt", "point.npy", scale=5, out_scale=out_scale)
    assert np.linalg.norm(centre(out) - np.load("point.npy")) < 0.05 * factor


def test_the_output_takes_a_size_or_another_image_s(plane, warp):
    PIL.Image.fromarray(noise(90, 120, 3)).save("in.png")
    PIL.Image.fromarray(noise(300, 50)).save("other.jpg")
    expected = plane.warp(noise(90, 120, 3), shape=(300, 50), fill=255)
    for options in ({"size": "50x300"}, {"like": "other.jpg"}):
        warp(plane, "in.png", "out.png", fill=255, **options)
        assert np.array_equal(PIL.Image.open("out.png"), expected)


def test_the_output_grows_to_hold_an_image_that_is_turned_and_enlarged(warp):
    turned = known(((0, 120), (0, 90)), [[0, 3], [3, 0]], 20.0)
    np.save("in.npy", dot((90, 120), [110, 80]).astype("f4"))
    warp(turned, "in.npy", "out.npy")
    assert np.linalg.norm(centre(np.load("out.npy")) - turned.transform([[110, 80]])) < 0.2


def test_a_calibrated_image_says_which_units_were_taken(plane, warp):
    tifffile.imwrite("in.tif", noise(180, 240), imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    assert "pass --spacing 0.5" in warp(plane, "in.tif", "out.tif")
    assert "Note" not in warp(plane, "in.tif", "out.tif", spacing=0.5)


def test_a_palette_is_blended_as_colours_unless_it_holds_labels(plane, warp):
    picture = PIL.Image.fromarray(noise(90, 120, 3)).convert("P")
    picture.save("in.png")
    warp(plane, "in.png", "out.png")
    assert np.array_equal(PIL.Image.open("out.png"), plane.warp(picture.convert("RGB")))
    warp(plane, "in.png", "out.png", interpolation="nearest")
    assert np.array_equal(PIL.Image.open("out.png"), plane.warp(picture, interpolation="nearest"))


@pytest.mark.parametrize("name", ["field.npy", "field.tif", "field.h5", "field.nii.gz"])
def test_scipy_and_itk_apply_the_displacement_to_give_our_image(name, plane, warp):
    np.save("in.npy", image := noise(90, 120).astype("f4"))
    warp(plane, "in.npy", "out.npy", size="130x80")
    warp(plane, "in.npy", name, size="130x80", map="displacement")
    ours, field = np.load("out.npy"), read_image(name, 2)[0]
    places = np.indices(ours.shape) + np.moveaxis(field, -1, 0)[::-1]
    inside = ((places >= 0) & (places <= np.reshape([89, 119], (2, 1, 1)))).all(axis=0)
    assert np.abs(map_coordinates(image, places, order=1) - ours)[inside].max() < 1e-3
    assert inside.mean() > 0.8
    vectors = sitk.ReadImage(name) if "nii" in name else sitk.GetImageFromArray(field, isVector=True)
    transform = sitk.DisplacementFieldTransform(sitk.Image(vectors))
    theirs = sitk.Resample(sitk.GetImageFromArray(image), vectors, transform, sitk.sitkLinear)
    assert np.abs(sitk.GetArrayFromImage(theirs) - ours).max() < 1e-3


def test_a_volume_is_warped_in_the_world_as_itk_does_it(warp):
    body = known(((-40, 0), (10, 70), (-100, -50)), np.eye(3), np.array([2.0, -1.0, 3.0]))
    source = [[2, 0, 0, 0], [0, 0, -3, -10], [0, 2.5, 0, -100], [0, 0, 0, 1]]
    target = [[-1.5, 0, 0, 40], [0, 2, 0, -70], [0, 0, 2, -100], [0, 0, 0, 1]]
    nibabel.Nifti1Image(noise(21, 20, 19).astype("i2") * 8 - 999, np.array(source)).to_filename("in.nii")
    nibabel.Nifti1Image(noise(28, 30, 26), np.array(target)).to_filename("like.nii.gz")
    assert "Note" not in warp(body, "in.nii", "out.nii.gz", like="like.nii.gz", fill=-1000)
    warp(body, "in.nii", "field.nii", like="like.nii.gz", map="displacement")
    like, transform = (
        sitk.ReadImage("like.nii.gz"),
        sitk.DisplacementFieldTransform(sitk.ReadImage("field.nii")),
    )
    place = like.TransformIndexToPhysicalPoint((5, 12, 20))
    assert np.allclose(body.transform([transform.TransformPoint(place)]), place, atol=1e-4)
    theirs = sitk.Resample(
        sitk.ReadImage("in.nii", sitk.sitkFloat64), like, transform, sitk.sitkLinear, -1000
    )
    ours = nibabel.load("out.nii.gz")
    assert (ours.get_data_dtype(), ours.affine.tolist()) == ("i2", target)
    assert np.abs(ours.get_fdata().T - sitk.GetArrayFromImage(theirs)).max() < 0.51
    assert np.mean(ours.get_fdata() != -1000) > 0.5


def test_landmarks_in_voxels_leave_the_files_their_geometry(warp):
    body, voxels = known(((0, 19), (0, 20), (0, 21))), noise(21, 20, 19).astype("i2")
    for name, spacing in (("in.nii", [2, 3, 4, 1]), ("like.nii", [-1, 5, 2, 1])):
        nibabel.Nifti1Image(voxels.T, np.diag(spacing)).to_filename(name)
    warp(body, "in.nii", "out.nii", like="like.nii", scale=1)
    warp(body, "in.nii", "field.nii", like="like.nii", scale=1, map="displacement")
    ours, transform = nibabel.load("out.nii"), sitk.DisplacementFieldTransform(sitk.ReadImage("field.nii"))
    assert np.array_equal(ours.affine, np.diag([-1, 5, 2, 1]))
    assert np.array_equal(ours.get_fdata().T, body.warp(voxels))
    theirs = sitk.Resample(sitk.ReadImage("in.nii", sitk.sitkFloat64), sitk.ReadImage("like.nii"), transform)
    assert np.abs(ours.get_fdata().T - sitk.GetArrayFromImage(theirs)).max() < 0.51


@pytest.mark.parametrize("flags", [False, True])
def test_a_stack_is_warped_in_its_own_units_even_if_the_target_is_elsewhere(flags, warp):
    body = known(((10, 40), (0, 30), (0, 48)), np.eye(3), np.array([-100.0, 0, 200]))
    stack, spacing = (30_000 * dot((24, 30, 60), [30, 15, 12])).astype("i2"), np.array([0.5, 1, 2])
    affine = np.diag([*spacing, 1])
    affine[0, 3] = 10
    tifffile.imwrite(
        "in.tif", stack, metadata={"axes": "ZYX"} | ({} if flags else {"affine": affine.tolist()})
    )
    warp(body, "in.tif", "out.h5", **({"spacing": "0.5x1x2", "origin": [10, 0, 0]} if flags else {}))
    voxels, raster = read_image("out.h5", 3)
    assert np.allclose(raster.spacing, spacing)
    assert np.linalg.norm(raster.to_world(centre(voxels[..., 0])) - body.transform([[25, 15, 24]])) < 0.15


@pytest.mark.parametrize("inverse", [False, True])
def test_the_jacobian_map_is_the_change_of_area(inverse, warp):
    mirror = known(((0, 120), (0, 90)), [[-2, 0], [0, 1]], np.array([240.0, 0]))
    np.save("in.npy", noise(90, 120))
    warp(mirror, "in.npy", "map.npy", map="jacobian", size="120x90", inverse=inverse)
    shown = mirror.transform(grid((90, 120)), not inverse)
    sides = [
        mirror.transform(shown + h, inverse) - mirror.transform(shown - h, inverse) for h in 0.01 * np.eye(2)
    ]
    error = np.load("map.npy").ravel() / np.linalg.det(np.stack(sides, -1) / 0.02) - 1
    assert np.quantile(np.abs(error), 0.95) < 1e-3


def test_the_jacobian_map_of_a_volume(warp):
    body = known(((0, 12), (0, 10), (0, 9)))
    np.save("in.npy", noise(9, 10, 12))
    warp(body, "in.npy", "map.npy", map="jacobian", size="12x10x9")
    expected = 1 / np.linalg.det(body.jacobian(grid((9, 10, 12)), inverse=True))
    assert np.allclose(np.load("map.npy").ravel(), expected)


def test_the_sd_map_is_the_spread_of_the_draws(plane, warp, monkeypatch):
    monkeypatch.setitem(maps.SD_NODES, 2, 49)
    np.save("in.npy", noise(90, 120))
    warp(plane, "in.npy", "map.tif", map="sd")
    draws = plane.predict(plane.transform(grid((90, 120)), inverse=True))
    error = tifffile.imread("map.tif").ravel() / np.sqrt(draws.var(axis=0, ddof=1).sum(axis=1)) - 1
    assert np.abs(error).mean() < 0.005
    with pytest.raises(InputError, match="point estimate"):
        warp(known(plane.space.bounds, draws=1), "in.npy", "map.tif", map="sd")


def streamed(settings, folder, ranks, plane, warp, monkeypatch):
    """A slide that is treated as too large for memory gives what it gives when whole."""
    monkeypatch.setattr(images, "WHOLE_BYTES", 0)
    monkeypatch.setattr(reader, "CACHE_BYTES", 2**20)
    slide, path = noise(900, 1200, 3), folder / "slide.tif"
    ranks.on_root(lambda: tifffile.imwrite(path, slide, **settings))
    np.save("whole.npy", slide)
    warp(plane, path, folder / "out.tif", ranks, scale=10)
    monkeypatch.setattr(images, "WHOLE_BYTES", 2**30)
    warp(plane, "whole.npy", "expected.npy", scale=10)
    assert np.array_equal(tifffile.imread(folder / "out.tif"), np.load("expected.npy"))
    assert not ranks.on_root(lambda: list(folder.glob(".*")))


STORAGE = [{}, {"tile": (128, 128), "compression": "zlib"}, {"rowsperstrip": 10, "compression": "zlib"}]


@pytest.mark.parametrize("settings", STORAGE)
def test_a_slide_is_streamed(settings, shared_path, ranks, plane, warp, monkeypatch):
    streamed(settings, shared_path, ranks, plane, warp, monkeypatch)


@pytest.mark.mpi
@pytest.mark.parametrize("settings", STORAGE)
def test_ranks_stream_a_slide_together(settings, shared_path, ranks, plane, warp, monkeypatch):
    streamed(settings, shared_path, ranks, plane, warp, monkeypatch)


@pytest.mark.mpi
@pytest.mark.parametrize("options", [{}, {"map": "sd"}])
def test_ranks_share_the_slabs_of_a_volume(options, shared_path, ranks, warp):
    body = known(((0, 12), (0, 10), (0, 37)))
    np.save("in.npy", noise(37, 10, 12).astype("i2"))
    warp(body, "in.npy", shared_path / "out.npy", ranks, **options)
    warp(body, "in.npy", "alone.npy", **options)
    assert np.allclose(np.load(shared_path / "out.npy"), np.load("alone.npy"), rtol=1e-6)


@pytest.mark.parametrize(
    ("path", "out", "options", "message"),
    [
        ("absent.png", "out.png", {}, "cannot read absent.png: No such file"),
        ("in.npy", "in.npy", {}, "also an input"),
        ("in.npy", "out.h5:name", {}, "leave out the dataset's name"),
        ("in.npy", "out.png", {"map": "sd"}, "cannot hold"),
        ("in.npy", "out.tif", {"size": "5x5x5"}, "3 numbers, but the warp is 2D"),
        ("in.npy", "out.tif", {"scale": 2, "spacing": 2}, "not both"),
        ("in.npy", "out.tif", {"out_scale": 1e20}, "outside the limits"),
        ("in.npy", "out.tif", {"noise": True}, "does not apply"),
        ("in.npy", "out.tif", {"fill": -1}, "cannot hold the fill"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(path, out, options, message, plane, warp, tmp_path):
    np.save("in.npy", noise(90, 120))
    with pytest.raises(InputError, match=message):
        warp(plane, path, out, **options)
    assert {file.name for file in tmp_path.iterdir()} == {"in.npy", "run.h5"}
