from dataclasses import replace

import h5py
import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import SimpleITK as sitk
import tifffile

from mpicpab import InputError
from mpicpab.cpab.pixels import Raster
from mpicpab.io import bands
from mpicpab.io.bands import write_bands, writer_for
from mpicpab.io.formats.base import Layout
from mpicpab.io.images import Windows, open_image, read_image
from mpicpab.parallel.job import Job
from mpicpab.parallel.ranks import Ranks

TURNED = np.array([[0, -0.5, 0, 10], [2, 0, 0, -20], [0, 0, -3, 30], [0, 0, 0, 1]])


def noise(shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 2 if dtype is bool else 250, shape).astype(dtype)


def copy(path, out, ndim, ranks=None, slabs=False):
    with open_image(path, ndim) as image:
        writer = writer_for(out, image.layout)
        write_bands(writer, Windows(image).__getitem__, Job(ranks or Ranks(), quiet=True), "copying", slabs)
    return out


TIFFS = [
    ("YX", (300, 1100), "u2", {}),
    ("YX", (300, 70), bool, {}),
    ("YX", (300, 70), "f4", {"byteorder": ">", "compression": "lzw", "rowsperstrip": 7}),
    ("YXS", (300, 1100, 3), "u1", {"tile": (64, 96), "compression": "zlib", "predictor": True}),
    ("YXS", (300, 70, 4), "u2", {"photometric": "rgb", "bigtiff": True}),
    ("SYX", (3, 300, 70), "u1", {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}),
    ("CYX", (5, 300, 70), "u2", {"imagej": True}),
    ("TCYX", (2, 5, 300, 70), "u2", {"ome": True, "tile": (32, 32), "compression": "zlib"}),
    ("ZYX", (19, 30, 70), "i2", {"compression": "zlib"}),
    ("ZCYX", (19, 2, 30, 70), "u1", {"imagej": True}),
    ("CZYX", (2, 19, 300, 40), "u1", {"ome": True, "tile": (16, 16), "compression": "zlib"}),
    ("ZYXS", (19, 30, 70, 3), "u1", {"photometric": "rgb"}),
]


@pytest.mark.parametrize(("axes", "shape", "dtype", "settings"), TIFFS)
def test_a_tiff_is_read_in_pieces_and_written_as_it_came(axes, shape, dtype, settings, tmp_path):
    array, spatial = noise(shape, dtype), [axes.index(axis) for axis in "ZYX" if axis in axes]
    tifffile.imwrite(tmp_path / "in.tif", array, metadata={"axes": axes}, **settings)
    expected = np.moveaxis(array, spatial, range(len(spatial)))
    expected = expected.reshape(*expected.shape[: len(spatial)], -1)
    assert np.array_equal(read_image(tmp_path / "in.tif", len(spatial))[0], expected)
    for name in ("out.tif", "out.ome.tif"):
        with tifffile.TiffFile(copy(tmp_path / "in.tif", tmp_path / name, len(spatial))) as file:
            assert (file.series[0].axes, file.series[0].dtype) == (axes, array.dtype)
            assert np.array_equal(file.asarray(), array)


def test_a_slide_is_read_at_full_size_in_colour(tmp_path):
    slide = np.add.outer(np.arange(300) // 3, np.arange(200) // 2)[..., None].astype("u1") + np.uint8(
        [0, 20, 50]
    )
    with tifffile.TiffWriter(tmp_path / "slide.tif") as file:
        file.write(slide, tile=(128, 128), compression="jpeg", subifds=1, metadata=None)
        file.write(slide[::2, ::2], tile=(128, 128), compression="jpeg", subfiletype=1, metadata=None)
    written = PIL.Image.open(copy(tmp_path / "slide.tif", tmp_path / "out.tif", 2))
    assert np.array_equal(written, tifffile.imread(tmp_path / "slide.tif"))
    assert np.abs(np.asarray(written, int) - slide).mean() < 2
    small, raster = read_image(tmp_path / "slide.tif", 2, max_side=50)
    assert np.array_equal(small, np.asarray(written)[::6, ::6])
    assert raster.spacing.tolist() == [6, 6]


@pytest.mark.parametrize("depth", [3, 5])
@pytest.mark.parametrize("by_pages", [False, True])
def test_a_stack_with_no_named_axes_is_a_volume(depth, by_pages, tmp_path):
    stack = noise((depth, 20, 30))
    for part in stack if by_pages else [stack]:
        planar = {"photometric": "rgb", "planarconfig": "separate"} if part.shape[0] == 3 else {}
        tifffile.imwrite(tmp_path / "in.tif", part, append=True, **planar)
    assert np.array_equal(read_image(tmp_path / "in.tif", 3)[0][..., 0], stack)
    assert np.array_equal(tifffile.imread(copy(tmp_path / "in.tif", tmp_path / "out.tif", 3)), stack)


@pytest.mark.parametrize(
    "settings",
    [
        {"imagej": True, "resolution": (2, 4), "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"}},
        {
            "ome": True,
            "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3},
        },
    ],
)
@pytest.mark.parametrize("name", ["out.tif", "out.ome.tif", "out.h5", "out.nii"])
def test_a_stack_keeps_its_voxel_size(settings, name, tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", noise((5, 6, 7)), **settings)
    raster = read_image(copy(tmp_path / "in.tif", tmp_path / name, 3), 3)[1]
    assert np.allclose(raster.affine, np.diag([0.5, 0.25, 3, 1]))


@pytest.mark.parametrize("name", ["out.nii", "out.nii.gz", "out.tif", "out.ome.tif", "out.h5"])
def test_a_nifti_volume_lies_where_itk_puts_it(name, tmp_path):
    volume = noise((7, 6, 19), "i2")
    nibabel.Nifti1Image(volume, TURNED).to_filename(tmp_path / "in.nii.gz")
    voxels, raster = read_image(copy(tmp_path / "in.nii.gz", tmp_path / name, 3), 3)
    assert np.array_equal(voxels[..., 0], volume.T)
    for path in tmp_path.glob("*.nii*"):
        assert np.allclose(nibabel.load(path).affine, TURNED)
        place = sitk.ReadImage(path).TransformIndexToPhysicalPoint((1, 2, 3))
        assert np.allclose(raster.to_world(np.array([[1.0, 2, 3]])), place)


def test_nifti_keeps_time_and_applies_its_scaling(tmp_path):
    volume = nibabel.Nifti1Image(noise((7, 6, 19, 2), "i2"), TURNED)
    volume.header.set_slope_inter(0.5, -100)
    volume.to_filename(tmp_path / "in.nii")
    written = nibabel.load(copy(tmp_path / "in.nii", tmp_path / "out.nii.gz", 3))
    assert np.array_equal(written.get_fdata(), noise((7, 6, 19, 2)) * 0.5 - 100)


def test_arrays_are_read_in_any_order_and_from_chunks(tmp_path):
    volume = noise((19, 70, 9), ">u2")
    np.save(tmp_path / "in.npy", np.asfortranarray(volume))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        stored = file.create_dataset("a/b", data=volume, chunks=(3, 5, 7), compression="gzip")
        stored.attrs["element_size_um"], file["other"] = (3, 2, 1), [1]
    assert np.array_equal(np.load(copy(tmp_path / "in.h5:a/b", tmp_path / "out.npy", 3)), volume)
    assert read_image(tmp_path / "in.h5:a/b", 3)[1].spacing.tolist() == [1, 2, 3]
    with h5py.File(copy(tmp_path / "in.npy", tmp_path / "out.h5", 3)) as file:
        assert np.array_equal(file["data"], volume)


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_png_keeps_its_depth_and_channels(channels, dtype, tmp_path):
    picture = noise((300, 20, *channels), dtype) * (1 if dtype == "u1" else 251)
    imagecodecs.imwrite(tmp_path / "in.png", picture)
    written = imagecodecs.png_decode(copy(tmp_path / "in.png", tmp_path / "OUT.PNG", 2).read_bytes())
    assert written.dtype == dtype
    assert np.array_equal(written, picture)


@pytest.mark.parametrize("mode", ["1", "P"])
@pytest.mark.parametrize("names", [("in.png", "out.tif"), ("in.tif", "out.png")])
def test_masks_and_palettes_are_kept(mode, names, tmp_path):
    picture = PIL.Image.fromarray(noise((20, 30, 3))).convert(mode)
    picture.save(tmp_path / names[0])
    written = PIL.Image.open(copy(*(tmp_path / name for name in names), 2))
    assert written.mode == mode
    assert np.array_equal(written.convert("RGB"), picture.convert("RGB"))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_photo_needs_a_choice(orientation, tmp_path):
    (exif := PIL.Image.Exif())[0x0112] = orientation
    PIL.Image.fromarray(noise((20, 30, 3))).save(path := tmp_path / "photo.jpg", exif=exif)
    with pytest.raises(InputError, match="--exif apply"):
        read_image(path, 2)
    assert np.array_equal(read_image(path, 2, exif="ignore")[0], PIL.Image.open(path))
    assert np.array_equal(
        read_image(path, 2, exif="apply")[0], PIL.ImageOps.exif_transpose(PIL.Image.open(path))
    )


@pytest.mark.parametrize("name", ["x.png", "x.jpg", "x.tif", "x.npy", "x.h5", "x.nii", "x.nii.gz"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_file_that_is_cut_short_is_refused(name, share, tmp_path):
    np.save(tmp_path / "in.npy", noise((300, 200)))
    whole = copy(tmp_path / "in.npy", tmp_path / name, 2).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        read_image(tmp_path / name, 2)


def test_a_stack_that_has_lost_pages_is_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "x.tif", noise((9, 30, 40)), compression="zlib", metadata=None)
    path.write_bytes(path.read_bytes()[:6000])
    with pytest.raises(InputError, match="cannot read"):
        read_image(path, 3)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("x.bmp", {}, "does not end as an image"),
        ("x.png", {"dtype": np.dtype("f4")}, "cannot hold"),
        ("x.jpg", {"dtype": np.dtype("u2")}, "cannot hold"),
        ("x.png", {"raster": Raster((20_000, 20_000))}, "use TIFF"),
        ("x.tif", {"raster": Raster((10**6, 10**6))}, "outside the limits"),
        ("x.tif", {"raster": Raster((100, 10**9))}, "a band of"),
        ("x.npy", {"raster": Raster((10**7, 10**4)), "channels": (5000,)}, "are free"),
    ],
)
def test_an_output_that_cannot_be_is_refused(name, changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        writer_for(tmp_path / name, replace(Layout(Raster((5, 5)), np.dtype("u1")), **changes))


@pytest.mark.mpi
@pytest.mark.parametrize("slabs", [False, True])
@pytest.mark.parametrize("rows", [10, 1700])
def test_any_ranks_write_the_same_bytes(slabs, rows, ranks, shared_path, tmp_path, monkeypatch):
    monkeypatch.setattr(bands, "_SPELL_BYTES", 2 * 256 * 80)
    path, settings = (
        shared_path / "in.tif",
        {"tile": (16, 16), "compression": "zlib", "metadata": {"axes": "CYX"}},
    )
    ranks.on_root(lambda: tifffile.imwrite(path, noise((2, rows, 40)), **settings))
    together = copy(path, shared_path / "together.tif", 2, ranks, slabs)
    assert together.read_bytes() == copy(path, tmp_path / "alone.tif", 2).read_bytes()


@pytest.mark.mpi
def test_a_failure_on_one_rank_reaches_all_and_leaves_no_file(ranks, shared_path):
    def pixels_of(box):
        if box[0].start == 256:
            raise InputError("a damaged tile")
        return np.zeros((256, 5, 1), "u1")

    writer = writer_for(shared_path / "out.tif", Layout(Raster((2048, 5)), np.dtype("u1")))
    with pytest.raises(InputError, match="a damaged tile"):
        write_bands(writer, pixels_of, Job(ranks, quiet=True), "warping")
    assert ranks.on_root(lambda: list(shared_path.iterdir())) == []
