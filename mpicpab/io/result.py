"""The result file. docs/result-file.md describes the format."""

import json
from typing import Any

import h5py
import numpy as np

from mpicpab.arrays import Array
from mpicpab.cpab.diffeomorphism import Diffeomorphism
from mpicpab.cpab.space import Space
from mpicpab.errors import InputError
from mpicpab.inference.posterior import Posterior
from mpicpab.io import PathLike
from mpicpab.io.output import check_output, read_hdf5, write_hdf5

VERSION = 1
_MAP = {"theta": ("parameter",), "matrix": ("target_axis", "source_axis"), "offset": ("target_axis",)}
_SCALES = ("sigma", "amplitude")
_PAIRS = ("source", "target", "uncertainty", "residuals", "surprise")


def save(posterior: Posterior, path: PathLike, overwrite: bool = False) -> None:
    """Write one HDF5 file, whole or not at all. A file that exists is kept unless `overwrite` is set."""
    check_output(path, overwrite)
    space = posterior.space
    with write_hdf5(path, "result", VERSION) as file:
        _write_draws(file.create_group("posterior"), posterior)
        model = _group(
            file,
            "model",
            {name: getattr(posterior.central, name) for name in _MAP} | {"truth": posterior.truth},
        )
        model.attrs.update(cells=space.cells, bounds=space.bounds.ravel(), boundary=space.boundary)
        model.attrs.update(volume_preserving=int(space.volume_preserving), length=posterior.length)
        model.attrs["has_error_bars"] = int(posterior.has_error_bars)
        names = posterior.names and np.array(
            [name.replace("\0", "") for name in posterior.names], h5py.string_dtype()
        )
        pairs = _group(file, "pairs", {name: getattr(posterior, name) for name in _PAIRS} | {"names": names})
        pairs.attrs["digest"] = posterior.digest
        _group(file, "options").attrs.update(
            {name: json.dumps(value) for name, value in posterior.options.items()}
        )
        _group(file, "diagnostics").attrs.update(posterior.diagnostics)
        _group(file, "timings").attrs.update(posterior.timings)
        _group(file, "traces", posterior.traces)
        _group(file, "validation", posterior.validation)


def load(path: PathLike) -> Posterior:
    """The posterior that `save` or `python -m mpicpab.infer` wrote."""
    with read_hdf5(path, "result", VERSION) as file:
        model, pairs = _attributes(file["model"]), file["pairs"]
        bounds = np.reshape(model["bounds"], (-1, 2))
        space = Space(tuple(np.ravel(model["cells"])), bounds, model["boundary"], model["volume_preserving"])
        draws = {name: np.concatenate(file["posterior"][name][()]) for name in (*_MAP, *_SCALES)}
        if draws["theta"].shape[1:] != (space.dim,):
            raise InputError(f"{path} is damaged: its draws do not fit its grid")
        return Posterior(
            central=Diffeomorphism(space, *(file["model"][name][()] for name in _MAP)),
            draws=Diffeomorphism(space, *(draws[name] for name in _MAP)),
            sigma=draws["sigma"],
            amplitude=draws["amplitude"],
            length=model["length"],
            has_error_bars=bool(model["has_error_bars"]),
            chains=len(file["posterior/chain"]),
            source=pairs["source"][()],
            target=pairs["target"][()],
            names=list(pairs["names"].asstr()[()]) if "names" in pairs else None,
            uncertainty=pairs["uncertainty"][()] if "uncertainty" in pairs else None,
            residuals=pairs["residuals"][()],
            surprise=pairs["surprise"][()],
            options={name: json.loads(text) for name, text in file["options"].attrs.items()},
            digest=pairs.attrs["digest"],
            diagnostics=_attributes(file["diagnostics"]),
            traces=_arrays(file["traces"]),
            timings=_attributes(file["timings"]),
            validation=_arrays(file["validation"]),
            truth=_arrays(file["model"]).get("truth"),
        )


def _write_draws(group: h5py.Group, posterior: Posterior) -> None:
    """With the named dimensions that netCDF, and so ArviZ, looks for."""
    for name, axes in (_MAP | dict.fromkeys(_SCALES, ())).items():
        values = getattr(posterior.draws if axes else posterior, name)
        dataset = group.create_dataset(name, data=values.reshape(posterior.chains, -1, *values.shape[1:]))
        for dimension, axis, size in zip(dataset.dims, ("chain", "draw", *axes), dataset.shape, strict=True):
            if axis not in group:
                group.create_dataset(axis, data=np.arange(size)).make_scale(axis)
            dimension.attach_scale(group[axis])


def _group(file: h5py.File, name: str, arrays: dict[str, Any] | None = None) -> h5py.Group:
    group = file.create_group(name, track_order=True)
    group.update({key: values for key, values in (arrays or {}).items() if values is not None})
    return group


def _arrays(group: h5py.Group) -> dict[str, Array]:
    return {name: dataset[()] for name, dataset in group.items()}


def _attributes(group: h5py.Group) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in group.attrs.items()}
