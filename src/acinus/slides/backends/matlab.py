"""Class maps saved by MATLAB, such as GLASS-AI's `_classes.mat`."""

from pathlib import Path
from typing import Any

import numpy as np

from acinus.errors import SlideError
from acinus.geometry import Array, Box
from acinus.slides.backends.base import GRAY_CHANNEL_NAME, PyramidLevel, SlideBackend, validate_untiled_size

UNCHUNKED_BLOCK_WIDTH_PX = 256
MATLAB_INTEGER_CLASSES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
MATLAB_NUMERIC_CLASSES = ("double", "single", "logical", *MATLAB_INTEGER_CLASSES)


class MatlabBackend(SlideBackend):
    """The only matrix in a file. Version 7.3 is column-major HDF5; earlier versions are read into memory."""

    format = "matlab"
    channels: tuple[str, ...] = (GRAY_CHANNEL_NAME,)

    def __init__(self, path: Path, keep_palette_indices: bool = True) -> None:
        import h5py

        self._file = h5py.File(path, "r") if h5py.is_hdf5(path) else None
        try:
            if self._file is None:
                self._transposed_matrix: Any = _load_legacy_matrix(path).T
            else:
                self._transposed_matrix = _find_hdf5_matrix(path, self._file)
        except BaseException:
            self.close()
            raise
        width, height = self._transposed_matrix.shape
        block_size = getattr(self._transposed_matrix, "chunks", None) or (UNCHUNKED_BLOCK_WIDTH_PX, height)
        self.levels = [PyramidLevel(Box.from_size(width, height), *block_size)]

    def read_region(self, level: int, box: Box) -> Array:
        """Read `box` of the matrix, with one sample per pixel."""
        columns = self._transposed_matrix[box.left : box.right, box.top : box.bottom]
        return np.ascontiguousarray(columns.T)[..., None]

    def close(self) -> None:
        """Close the HDF5 file, if there is one."""
        if self._file is not None:
            self._file.close()


def is_internal_hdf5_dataset(group: Any, name: str) -> bool:
    """Return whether `group[name]` is a dataset stored in the file itself, and not a link to other data."""
    import h5py

    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        return False
    member = group[name]
    return isinstance(member, h5py.Dataset) and not member.external and not member.is_virtual


def _find_hdf5_matrix(path: Path, file: Any) -> Any:
    shape_by_name = {
        name: file[name].shape
        for name in file
        if is_internal_hdf5_dataset(file, name) and file[name].dtype.kind in "uifb"
    }
    return file[_select_matrix_name(path, shape_by_name)]


def _load_legacy_matrix(path: Path) -> Array:
    from scipy.io import loadmat, whosmat

    shape_by_name = {
        name: shape for name, shape, matlab_class in whosmat(path) if matlab_class in MATLAB_NUMERIC_CLASSES
    }
    name = _select_matrix_name(path, shape_by_name)
    height, width = shape_by_name[name]
    validate_untiled_size(path, height * width)
    return np.asarray(loadmat(path, variable_names=[name])[name])


def _select_matrix_name(path: Path, shape_by_name: dict[str, tuple[int, ...]]) -> str:
    """Return the name of the only two-dimensional variable that is not a vector, or raise `SlideError`."""
    names = [name for name, shape in shape_by_name.items() if len(shape) == 2 and min(shape) > 1]
    if len(names) != 1:
        raise SlideError(f"{path}: must hold one matrix of classes, and has {', '.join(names) or 'none'}")
    return names[0]
