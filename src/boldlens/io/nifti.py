"""NIfTI volumes: a checked header, and frames streamed from the disk one at a time.

nibabel parses the header. The frames are read here, since its slices of a .nii.gz go through
zlib, which takes several times as long as isal.
"""

import gzip
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
lazy from isal import igzip, isal_zlib
lazy from nibabel import Nifti1Header, Nifti2Header
lazy from nibabel.spatialimages import HeaderDataError

from boldlens.errors import UnusableRunError, make_truncation_error
from boldlens.io import limits
from boldlens.io.files import get_input_size, write_atomically

_MAX_DEFLATE_RATIO = 1032  # the theoretical maximum of gzip
_SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}  # by NIfTI's code of the time unit


class FormCode(IntEnum):
    """The coordinate system that a header states."""

    SCANNER = 1  # some tools write this in every file
    ALIGNED = 2
    TALAIRACH = 3
    MNI = 4
    OTHER_TEMPLATE = 5


@dataclass(frozen=True)
class Nifti:
    """A file's header."""

    path: Path
    shape: tuple[int, int, int]
    frames: int
    affine: np.ndarray  # voxel indices to millimetres
    dtype: np.dtype
    offset: int
    slope: float
    intercept: float
    tr: float | None  # seconds
    form_code: int  # see `FormCode`

    def iter_frames(self) -> Iterator[np.ndarray]:
        """Yield each frame unscaled and flat, with x fastest. The next overwrites it."""
        frame = np.empty(math.prod(self.shape), self.dtype)
        with _open_decompressed(self.path) as file:
            file.read(self.offset)
            for _ in range(self.frames):
                if file.readinto(frame.view(np.uint8).data) != frame.nbytes:
                    raise make_truncation_error(self.path)
                yield frame
            file.read(1)  # at its end, gzip verifies the checksum

    def read(self) -> np.ndarray:
        """Read the one volume of a mask or an atlas, as x by y by z."""
        if self.frames != 1:
            raise UnusableRunError(
                f"the image has {self.frames} volumes; expected 1 for a mask or an atlas. Use the "
                "3D image, with an integer per region.",
                self.path,
            )
        (stored,) = self.iter_frames()
        with np.errstate(invalid="ignore", over="ignore"):
            values = stored.astype(np.float32) * self.slope + self.intercept
        return values.reshape(self.shape, order="F")


def open_nifti(path: Path) -> Nifti:
    """Read the header, and check its dimensions and its left-right orientation."""
    size = get_input_size(path)
    header = _read_header(path)
    dimensions = header["dim"].tolist()
    extents = [*dimensions[1 : dimensions[0] + 1], 1, 1, 1, 1]
    try:
        dtype, offset = header.get_data_dtype(), int(header["vox_offset"])
    except KeyError, ValueError, OverflowError:
        raise _make_header_error(path) from None
    if not 3 <= dimensions[0] <= 7 or min(extents) < 1 or dtype.kind not in "fiu":
        raise _make_header_error(path)
    if sum(extent > 1 for extent in extents[3:]) > 1:
        raise UnusableRunError(
            "the image has more than four dimensions. Save volumes by time, and name a CIFTI file "
            "*.dtseries.nii.",
            path,
        )
    voxel_count, frame_count = math.prod(extents[:3]), math.prod(extents[3:])
    limits.check_limit(voxel_count, limits.MAX_VOXELS, "voxels", path)
    limits.check_limit(frame_count, limits.MAX_FRAMES, "frames", path)
    limits.check_limit(offset, limits.MAX_HEADER_BYTES, "bytes of header", path)
    offset = max(offset, header.single_vox_offset)
    max_uncompressed_size = size * (_MAX_DEFLATE_RATIO if _is_gzip(path) else 1)
    if max_uncompressed_size < offset + voxel_count * frame_count * dtype.itemsize:
        raise make_truncation_error(path)
    slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    if slope == 0 or not math.isfinite(slope + intercept):  # in NIfTI, this means no scaling
        slope, intercept = 1.0, 0.0
    return Nifti(
        path,
        (extents[0], extents[1], extents[2]),
        frame_count,
        _get_affine(header, path),
        dtype,
        offset,
        slope,
        intercept,
        _get_tr(header),
        int(header["sform_code"] or header["qform_code"]),
    )


def write_nifti(
    path: Path,
    volumes: Iterable[np.ndarray],
    shape: tuple[int, ...],
    affine: np.ndarray,
    is_mni: bool,
    description: str = "",
) -> None:
    """Write float32 volumes to a .nii.gz of this 4D shape. The bytes are reproducible."""
    header = Nifti1Header()
    header.set_data_shape(shape)
    form_code = int(FormCode.MNI if is_mni else FormCode.ALIGNED)
    header.set_qform(affine, form_code)
    header.set_sform(affine, form_code)
    header.set_xyzt_units("mm")
    header["descrip"] = description.encode()[:79]
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as compressed_file,
        gzip.GzipFile("", "wb", 3, compressed_file, mtime=0) as file,
    ):
        header.write_to(file)
        for volume in volumes:
            file.write(volume.astype(np.float32).tobytes("F"))


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def _open_decompressed(path: Path) -> Iterator[Any]:
    decompression_error: Any = isal_zlib.error
    try:
        with igzip.open(path) if _is_gzip(path) else path.open("rb") as file:
            yield file
    except EOFError:
        raise make_truncation_error(path) from None
    except gzip.BadGzipFile, decompression_error:
        raise UnusableRunError("the compressed data are damaged. Fetch it again.", path) from None


def _read_header(path: Path) -> Any:
    with _open_decompressed(path) as file:
        head = file.read(Nifti2Header.sizeof_hdr)
    for header_class, magic in ((Nifti1Header, head[344:347]), (Nifti2Header, head[4:7])):
        if magic == header_class.single_magic and len(head) >= header_class.sizeof_hdr:
            return header_class(head[: header_class.sizeof_hdr], check=False)
    raise UnusableRunError("this is not a NIfTI volume. Check its origin.", path)


def _get_affine(header: Any, path: Path) -> np.ndarray:
    """Return the sform, or else the qform. Their handedness must agree: viewers use either."""
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # NIfTI reads a zero as one
    with np.errstate(all="ignore"):
        try:
            affines = [header.get_sform()] if header["sform_code"] else []
            affines += [header.get_qform()] if header["qform_code"] else []
        except HeaderDataError, ValueError:
            raise _make_header_error(path) from None
        if len({bool(np.linalg.det(affine) > 0) for affine in affines}) != 1:
            raise UnusableRunError(
                "the left-right orientation is undefined: the sform and qform are unset, or "
                "disagree. Use the file as preprocessing wrote it, or correct the header.",
                path,
            )
    if not (np.abs(affines[0]) < 1e4).all() or np.linalg.cond(affines[0][:3, :3]) > 1e3:
        raise _make_header_error(path)
    return affines[0]


def _get_tr(header: Any) -> float | None:
    """Return the TR in seconds, or None for 0, 1 or no unit, which tools write if it is unset."""
    step = float(header["pixdim"][4])
    unit = _SECONDS_PER_UNIT.get(int(header["xyzt_units"]) & 0x38)
    return step * unit if unit and step > 0 and step != 1 else None


def _make_header_error(path: Path) -> UnusableRunError:
    return UnusableRunError("the NIfTI header is damaged. Fetch the file again.", path)
