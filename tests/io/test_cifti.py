import struct

import nibabel
import numpy as np
import pytest
from nibabel.cifti2 import BrainModelAxis, SeriesAxis

from boldlens.errors import UserError
from boldlens.io import fslr
from boldlens.io.cifti import build_surface_axis, open_cifti, write_cifti, write_dscalar
from boldlens.series.parcellate import parcellate_cifti
from tests.builders import build_glasser, draw_noise, write_dtseries, write_file


def convert_storage(source, target, dtype, code, slope=1.0, intercept=0.0):
    """Copy a CIFTI file with another dtype, byte order and scaling."""
    cifti, raw = open_cifti(source), source.read_bytes()
    order = np.dtype(dtype).str[0]
    header = nibabel.Nifti2Header(raw[:540], check=False).as_byteswapped(order)
    header["datatype"], header["scl_slope"], header["scl_inter"] = code, slope, intercept
    extension = struct.pack(f"{order}2i", *struct.unpack_from("<2i", raw, 544))
    values = np.rint((cifti.read() - intercept) / (slope or 1)).astype(dtype)
    prefix = header.binaryblock + raw[540:544] + extension + raw[552 : cifti.offset]
    target.write_bytes(prefix + values.tobytes())
    return target


@pytest.mark.parametrize(
    ("dtype", "code", "slope", "intercept"),
    [(">f4", 16, 1, 0), (">i2", 4, 0.5, 10_000), ("<f8", 64, 0, 0), ("<u2", 512, 0.25, 0)],
)
def test_dtype_byte_order_and_scaling_are_applied(tmp_path, dtype, code, slope, intercept):
    values = 10_000 + np.rint(50 * draw_noise(20, 360))
    original = write_dtseries(tmp_path / "a.dtseries.nii", values)
    converted = convert_storage(
        original, tmp_path / "b.dtseries.nii", dtype, code, slope, intercept
    )
    assert np.array_equal(open_cifti(converted).read().T, values)
    expected, actual = (
        parcellate_cifti(open_cifti(path), [build_glasser()])[0] for path in (original, converted)
    )
    assert np.allclose(actual.means, expected.means, rtol=0, atol=1e-6)


def test_tr_is_step_times_ten_to_the_exponent(tmp_path):
    path = write_dtseries(tmp_path / "a.dtseries.nii", tr=720.0)
    raw = path.read_bytes().replace(b'SeriesExponent="0" ', b'SeriesExponent="-3" ')
    path.write_bytes(raw.replace(b'SeriesStep="720.0"', b'SeriesStep="720."'))
    assert open_cifti(path).get_tr() == pytest.approx(0.72)


@pytest.mark.parametrize("byte_count", [100, 600, -1])
def test_truncated_file_raises(tmp_path, byte_count):
    path = write_dtseries(tmp_path / "a.dtseries.nii")
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match=r"a\.dtseries\.nii: the file is truncated"):
        open_cifti(path)


def test_non_cifti_file_raises(tmp_path):
    with pytest.raises(UserError, match="not an uncompressed CIFTI-2"):
        open_cifti(write_file(tmp_path / "a.dtseries.nii", "<html>Access denied</html>"))


def test_59k_mesh_raises_with_fix(tmp_path):
    axis = BrainModelAxis.from_surface(np.arange(10), 59_292, "CortexLeft")
    write_cifti(tmp_path / "a.dtseries.nii", draw_noise(5, 10), SeriesAxis(0, 1, 5), axis)
    with pytest.raises(UserError, match="Use the 2 mm file"):
        open_cifti(tmp_path / "a.dtseries.nii").parse_grayordinates()


def test_transposed_dtseries_raises(tmp_path):
    path = tmp_path / "a.dtseries.nii"
    write_cifti(
        path, draw_noise(20, 5), build_surface_axis(np.arange(0, 60_000, 3000)), SeriesAxis(0, 1, 5)
    )
    with pytest.raises(UserError, match="rows and columns are swapped"):
        open_cifti(path).parse_grayordinates()


def test_maps_open_in_nibabel(tmp_path):
    values = np.arange(fslr.VERTEX_COUNT, dtype=float)
    write_dscalar(tmp_path / "m.dscalar.nii", {"serial": values}, "simulated data")
    image = nibabel.load(tmp_path / "m.dscalar.nii")
    assert list(image.header.get_axis(0).name) == ["serial (simulated data)"]
    assert np.array_equal(image.get_fdata()[0], fslr.load_cortex_vertices())


def test_every_real_file_opens(real_data):
    dense = [path for path in real_data.rglob("*.nii") if ".ptseries" not in path.name]
    sizes = {len(open_cifti(path).parse_grayordinates().vertices) for path in dense}
    assert sizes == {91_282, 59_412, 64_984, 60_951}
