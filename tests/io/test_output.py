import pytest

from mpicpab.errors import Failure, InputError
from mpicpab.io.output import atomic, check_output, read_hdf5, write_hdf5
from tests.support import finish, python, start

KILLED_WRITER = """
import os, sys
from mpicpab.io.output import atomic
with atomic(sys.argv[1]) as partial:
    partial.write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_paths_that_would_lose_work_are_refused(tmp_path):
    (old := tmp_path / "old.h5").touch()
    (tmp_path / "link.h5").symlink_to(old)
    check_output(old, overwrite=True)
    for arguments, cause in [
        ((old, False), "exists"),
        ((tmp_path / "link.h5", True, [old]), "also an input"),
        ((tmp_path, True), "not a regular file"),
        ((tmp_path / "absent" / "new.h5", True), "No such file"),
        ((tmp_path / ("x" * 300), True), "too long"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_output(*arguments)


@pytest.mark.parametrize("name", ["a[1].nii.gz", "x" * 245 + ".nii.gz"])
def test_a_killed_writer_leaves_the_old_file_and_the_next_tidies_up(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    assert finish(start(python("-c", KILLED_WRITER, path))).returncode == -9
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)
    with atomic(path) as partial:
        assert partial.name.endswith(".nii.gz")
        partial.write_text("new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("new", [path])


def test_a_full_disk_is_named(tmp_path):
    with pytest.raises(Failure, match=r"cannot write .*out: No space left"), atomic(tmp_path / "out"):
        raise OSError(28, "a library's own words")


def test_a_file_of_another_kind_or_a_newer_version_is_refused(tmp_path):
    with write_hdf5(path := tmp_path / "a.h5", "result", 2):
        pass
    for kind, cause in (("checkpoint", "not an mpicpab checkpoint"), ("result", "upgrade")):
        with pytest.raises(InputError, match=cause), read_hdf5(path, kind, 1):
            pass
