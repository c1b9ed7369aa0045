import gzip

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

from mpicpab import InputError
from mpicpab.io.matrices import read_matrix, read_vector
from tests.linalg.cases import scattered

MATRIX = scattered(11, symmetric=False)
GENERAL = "%%MatrixMarket matrix coordinate real general\n"
SYMMETRIC = GENERAL.replace("general", "symmetric")


def write_csr(path, matrix=MATRIX, group="A", **attributes):
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"{group}/{name}"] = getattr(matrix, name)
        file[group or "/"].attrs.update(attributes)


def write_all(folder):
    mmwrite(folder / "A.mtx", MATRIX)
    mmwrite(folder / "dense.mtx", MATRIX.toarray())
    (folder / "A.mtx.gz").write_bytes(gzip.compress((folder / "A.mtx").read_bytes()))
    sparse.save_npz(folder / "A.npz", MATRIX.tocsc())
    np.save(folder / "A.npy", MATRIX.toarray())
    write_csr(folder / "A.h5", shape=MATRIX.shape)
    write_csr(folder / "root.h5", group="")
    with h5py.File(folder / "dense.h5", "w") as file:
        file["A"], file["b"] = MATRIX.toarray(), np.arange(11.0)[None]
    mmwrite(folder / "b.mtx", np.arange(11.0)[:, None])
    mmwrite(folder / "sparse-b.mtx", sparse.coo_array(np.arange(11.0)[:, None]))
    np.save(folder / "b.npy", np.arange(11))
    np.savetxt(folder / "b.txt", np.arange(11.0))
    (folder / "b.csv").write_text("Loads\n\nrow;load\n" + "".join(f"{i + 1};{i},0\n" for i in range(11)))


def check_every_format(ranks, folder):
    ranks.on_root(lambda: write_all(folder))
    for name in (
        "A.mtx",
        "dense.mtx",
        "A.mtx.gz",
        "A.npz",
        "A.npy",
        "A.h5",
        "A.h5:A",
        "root.h5",
        "dense.h5:A",
    ):
        rows = sparse.csr_array(read_matrix(f"{folder}/{name}", ranks))
        np.testing.assert_array_equal(rows.toarray(), MATRIX.toarray()[ranks.slice(11)], name)
    for name in ("b.mtx", "sparse-b.mtx", "b.npy", "b.txt", "b.csv", "dense.h5:b"):
        np.testing.assert_array_equal(
            read_vector(f"{folder}/{name}", 11, ranks), np.r_[ranks.slice(11)], name
        )
        with pytest.raises(InputError, match="one vector of 12"):
            read_vector(f"{folder}/{name}", 12, ranks)


def test_every_format_is_read(ranks, tmp_path):
    check_every_format(ranks, tmp_path)


@pytest.mark.mpi
def test_each_rank_gets_its_rows_of_every_format(ranks, shared_path):
    check_every_format(ranks, shared_path)


@pytest.mark.parametrize(
    "text",
    [
        SYMMETRIC + "2 2 3\n1 1 4\n2 1 -1.5\n2 2 3\n",
        SYMMETRIC + "2 2 3\n1 1 4\n1 2 -1.5\n2 2 3",
        SYMMETRIC + "2 2 3\n1 1 4\n1 2 -1.5\n2 2 3 ",
        (SYMMETRIC + "% a title\n\n 2  2  3\n1\t1\t4\n\n2 1 -15E-1\n2 2 3\n\n").replace("\n", "\r\n"),
        "\ufeff" + SYMMETRIC + "2 2 3\n1 1 +4\n2 1 -1.5\n2 2 3\n",
        SYMMETRIC + "2 2 3\n1\t1\t+0.4e+1\n2 1 -1.5\n2 2 3\n",
        "%%MatrixMarket matrix array real symmetric\n2 2\n+4\n-1.5\n+3\n",
        "%%MatrixMarket MATRIX Array Real Symmetric\n2 2\n4\n-1.5\n3\n",
    ],
)
def test_matrix_market_files_as_people_save_them(ranks, tmp_path, text):
    (path := tmp_path / "A.mtx").write_bytes(text.encode())
    assert sparse.csr_array(read_matrix(path, ranks)).toarray().tolist() == [[4, -1.5], [-1.5, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cannot read"),
        (GENERAL + "2 2 3\n1 1 4\n2 2 3\n", "truncated"),
        (GENERAL + "2 2 2\n1 1 4\n2 2 3e", "truncated"),
        (GENERAL + "4 4 4\n1 1 4.5e+07\n2 2 -1.5e+07\n3 3 2.5e+07\n4 4 3.5e+0", "truncated"),
        (GENERAL + "2 2 2\n1 1 4\n2 2 3\n1 2 1\n", "too long"),
        (GENERAL + "2 2 2\n1 1 4\n3 2 3\n", "cannot read"),
        (GENERAL + "2 2 2\n1 1 4,5\n2 2 3\n", "'4,5'"),
        (GENERAL + "2 2 2\n1 1 4.0D+03\n2 2 3\n", "'4.0D"),
        (GENERAL + "2 2 2\n1 1 -4e-1\n2 2 1.5-105\n", "'1.5-105'"),
        (GENERAL + "2 2 2\n1 1 nan\n2 2 3\n", "'nan'"),
        (GENERAL.replace("real", "integer") + "2 2 2\n1 1 4.5\n2 2 3\n", "whole number"),
        (GENERAL.replace("real", "pattern") + "1 1 1\n1 1\n", "pattern"),
        (SYMMETRIC + "2 2 4\n1 1 4\n2 1 1\n1 2 1\n2 2 3\n", "both triangles"),
        (GENERAL + "2 3 2\n1 1 4\n2 2 3\n", "square"),
        (GENERAL + "2000000000 2000000000 1\n1 1 4\n", "singular"),
        (GENERAL + "9000000000 9000000000 9000000000\n1 1 4\n", "limit"),
        (GENERAL + "100000 100000 200000000\n1 1 4\n", "truncated"),
        ("%%MatrixMarket matrix array real general\n100000 100000\n1\n", "limit"),
    ],
)
def test_a_bad_matrix_market_file_is_refused(ranks, tmp_path, text, message):
    (path := tmp_path / "A.mtx").write_text(text)
    with pytest.raises(InputError, match=message):
        read_matrix(path, ranks)


def test_bad_binary_files_are_refused(ranks, tmp_path):
    write_all(tmp_path)
    for name in ("A.npz", "A.h5", "A.npy", "A.mtx.gz"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    write_csr(tmp_path / "csc.h5", MATRIX.tocsc(), format="csc")
    sparse.save_npz(tmp_path / "vast.npz", sparse.coo_array(([1.0], ([0], [0])), shape=(2**30, 2**30)))
    with h5py.File(tmp_path / "vast.h5", "w") as file:
        file.create_dataset("A", (10**6, 10**6), "f8", chunks=True)
    messages = {"csc.h5": "CSC", "vast.npz": "singular", "vast.h5": "limit", "absent.mtx": "No such file"}
    for name in ("A.npz", "A.h5", "A.npy", "A.mtx.gz", *messages):
        with pytest.raises(InputError, match=messages.get(name, "cannot read")):
            read_matrix(tmp_path / name, ranks)
