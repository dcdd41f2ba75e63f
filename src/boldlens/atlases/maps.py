"""Write per-region values as CIFTI, NIfTI and GIFTI maps for brain viewers."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.spaces import is_mni
from boldlens.io.cifti import write_dscalar
from boldlens.io.files import write_text
from boldlens.io.gifti import write_gifti
from boldlens.io.nifti import write_nifti


def list_map_filenames(atlas: Atlas) -> list[str]:
    """List the file names that `write_maps` writes; none for an atlas without geometry."""
    suffixes = ["dscalar.nii"] if atlas.has_fslr_labels else []
    suffixes += ["nii.gz", "volumes.tsv"] if atlas.volumes else []
    suffixes += ["L.func.gii", "R.func.gii"] if atlas.mesh else []
    return [f"{atlas.name}.{suffix}" for suffix in suffixes]


def write_maps(
    output_directory: str | Path, atlas: Atlas, maps: Mapping[str, np.ndarray], remark: str = ""
) -> list[Path]:
    """Write `maps` in every format for which the atlas has geometry, and return the paths.

    The background is zero. Equal maps produce identical bytes.

    Parameters
    ----------
    maps : mapping of str to ndarray of shape (regions,)
        The values of each map, by its name.
    remark : str
        Appended to each map's name, for example to state that the data are simulated.
    """
    maps = maps or {"no map": np.zeros(len(atlas))}  # the formats require at least one map
    padded_maps = {}
    for name, values in maps.items():
        title = f"{name} ({remark})" if remark else name
        # The background has the region index -1, which selects the appended zero.
        padded_maps[title] = np.pad(np.asarray(values), (0, 1)).astype(np.float32)
    stem = Path(output_directory, atlas.name)

    def paint_maps(keys: np.ndarray) -> dict[str, np.ndarray]:
        region_indices = atlas.find_region_indices(keys)
        return {name: values[region_indices] for name, values in padded_maps.items()}

    if atlas.has_fslr_labels:
        write_dscalar(f"{stem}.dscalar.nii", paint_maps(atlas.vertices))
    if atlas.volumes:
        volume = atlas.volumes[0]
        region_indices = atlas.find_region_indices(volume.keys)
        write_nifti(
            Path(f"{stem}.nii.gz"),
            (values[region_indices] for values in padded_maps.values()),
            (*region_indices.shape, len(padded_maps)),
            volume.affine,
            is_mni(volume.space),
            remark,
        )
        rows = [f"{index}\t{name}\t{volume.space}\n" for index, name in enumerate(padded_maps)]
        write_text(f"{stem}.volumes.tsv", "".join(["volume\tname\tspace\n", *rows]))
    if atlas.mesh:
        for hemisphere, keys in (("L", atlas.mesh.left), ("R", atlas.mesh.right)):
            write_gifti(Path(f"{stem}.{hemisphere}.func.gii"), paint_maps(keys), hemisphere)
    return [Path(output_directory, name) for name in list_map_filenames(atlas)]
