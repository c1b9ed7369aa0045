import json

import h5py
import numpy as np
import pytest

from mpicpab import InputError
from mpicpab.io.landmarks import read_pairs, read_points

SOURCE, TARGET = [[10.5, 20], [30, -4.25], [7, 1200.5]], [[11, 22.5], [33, -4], [8.75, 1190]]
ROWS = "10.5,20,11,22.5\n30,-4.25,33,-4\n7,1200.5,8.75,1190\n"
HEADER = "source_x,source_y,target_x,target_y\n"
LPS = [[-1.5, 2.0, 3.0], [4.0, -5.0, 6.5]]
FCSV = (
    "# Markups fiducial file version = 5.4\n{}# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,node\n"
)


def prefixed(*starts):
    return "".join(start + row for start, row in zip(starts, ROWS.splitlines(True), strict=True))


@pytest.fixture
def file(tmp_path):
    def write(text, name="points.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        HEADER + ROWS,
        "# x1 y1 x2 y2\n" + ROWS.replace(",", "  "),
        (HEADER + ROWS).upper().replace(",", "\t").replace("\n", "\r\n"),
        "\ufeffSlide 3;;;\n;;;\n" + (HEADER + ROWS).replace(",", ";").replace(".", ",") + ";;;\n",
        HEADER + ROWS + "\nMean,15.8,405.4,17.6\n",
        prefixed("1,", "2,", "3,"),
        ",0,1,2,3\n" + prefixed("0,", "1,", "2,"),
        '"sx" "sy" "tx" "ty"\n' + prefixed('"1",', '"2",', '"3",').replace(",", " "),
        "Fixed Y,Fixed X,Moving Y,Moving X\n22.5,11,20,10.5\n-4,33,-4.25,30\n1190,8.75,1200.5,7\n",
        "xs,xt,ys,yt\n10.5,11,20,22.5\n30,33,-4.25,-4\n7,8.75,1200.5,1190\n",
        prefixed("Na,", "Pr,", "Sd,"),
        prefixed("a,", "b,", "c,") + "Min,7,-4.25,8.75,-4\nMax,30,1200.5,33,1190\n",
        "source,,target,\nx,y,x,y\n" + ROWS,
        prefixed(
            "Pt-0,true,", "Pt-1,false,1,2,3,4\nPt-2,TRUE,", "Pt-3,true,1,2,Infinity,Infinity\nPt-4,true,"
        ),
    ],
)
def test_a_table_gives_the_same_pairs_however_it_was_saved(text, file):
    pairs = read_pairs(file(text))
    assert (pairs.source.tolist(), pairs.target.tolist()) == (SOURCE, TARGET)


@pytest.mark.parametrize(
    "text",
    [
        " ,Area,Mean,X,Y\n1,0,12,10.5,20\n2,0,99,30,-4.25\n3,0,7,7,1200.5\n",
        "point\n3\n10.5 20\n30 -4.25\n7\t1200.5\n",
        "index,axis-0,axis-1\n0,20,10.5\n1,-4.25,30\n2,1200.5,7\n",
        "label,centroid-0,centroid-1\n1,20,10.5\n2,-4.25,30\n3,1200.5,7\n",
        "Centroid_1,Centroid_2\n10.5,20\n30,-4.25\n7,1200.5\n",
        "row,col\n20,10.5\n-4.25,30\n1200.5,7\n",
    ],
)
def test_one_set_of_points_is_found_among_other_columns(text, file):
    assert read_points(file(text)).positions.tolist() == SOURCE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (HEADER, "no rows of numbers"),
        (HEADER + ROWS.replace("33", "nan"), "row 3: column 'target_x' holds 'nan'"),
        (HEADER + ROWS.replace("30", ""), "row 3: column 'source_x' is empty"),
        (HEADER + ROWS + "1,2,3,4,5\n", "row 5: 5 cells"),
        ("a;b;c;d\n1.200;5;6;7\n8;9;10;11\n", "decimals or grouped thousands"),
        ("0,1\n10.5,20.0\n30.0,-4.25\n", "row 1: cannot tell whether 0, 1 is a point"),
        ("x,y\n1,2\n3,4\n", "give the target's file too"),
        ("a,b,c,d,e\n1.5,2,3,4,5\n6,7,8,9,1\n", "--columns"),
        ("point\n4\n1 2\n3 4\n", "says that it has 4 points, but has 2"),
        ("Pt-0,false,1,2,3,4\n", "no point that is active"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(text, message, file):
    with pytest.raises(InputError, match=message):
        read_pairs(file(text))


def test_columns_and_uncertainty_are_picked_by_label_or_number(file):
    path = file("name,w,a,b,c,d\n" + prefixed("apex,1,", "Gefäß,2.5,", "base,3,"))
    pairs = read_pairs(path, columns="c,D,3,4", uncertainty="w")
    assert (pairs.source.tolist(), pairs.target.tolist()) == (TARGET, SOURCE)
    assert (pairs.names, pairs.uncertainty.tolist()) == (["apex", "Gefäß", "base"], [1, 2.5, 3])
    with pytest.raises(InputError, match="no single column 'e'"):
        read_pairs(path, columns="a,b,c,e")
    with pytest.raises(InputError, match="row 3: the uncertainty must be above zero"):
        read_pairs(path, columns="a,b,c,w", uncertainty="d")


def test_two_files_pair_by_name_and_never_out_of_step(file):
    source = file("name,x,y\na,1,2\nb,3,4\nc,5,6\n", "source.csv")
    pairs = read_pairs([source, file("name,x,y\nC,50,60\na,10,20\nb,30,40\n")])
    assert np.array_equal(pairs.target, 10 * pairs.source)
    with pytest.raises(InputError, match="point 3 is 'c' in one and 'd' in the other"):
        read_pairs([source, file("name,x,y\na,1,2\nc,3,4\nd,5,6\n")])


def test_files_of_unequal_length_name_both_counts_and_the_flag(file):
    paths = [file("x,y\n1,2\n3,4\n5,6\n", "source.csv"), file("x,y\n7,8\n9,0\n")]
    with pytest.raises(InputError, match=r"has 3 points but .* has 2;.* --first 2"):
        read_pairs(paths)
    assert read_pairs(paths, first=2).source.tolist() == [[1, 2], [3, 4]]


def test_arrays_hold_pairs_and_are_never_unpickled(tmp_path):
    np.save(tmp_path / "both.npy", np.hstack([SOURCE, TARGET]))
    with h5py.File(tmp_path / "sets.h5", "w") as group:
        group["source"], group["target"] = SOURCE, TARGET
    for names in (["both.npy"], ["sets.h5"], ["sets.h5:source", "sets.h5:target"]):
        pairs = read_pairs([tmp_path / name for name in names])
        assert (pairs.source.tolist(), pairs.target.tolist()) == (SOURCE, TARGET)
    with pytest.raises(InputError, match="it has: source, target"):
        read_points(tmp_path / "sets.h5")
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(InputError, match="cannot read"):
        read_pairs(tmp_path / "objects.npy")


def markups(system, positions):
    points = [{"label": label, "position": at} for label, at in zip("AB", positions, strict=True)]
    points.append({"label": "C", "position": "", "positionStatus": "undefined"})
    return json.dumps(
        {"markups": [{"type": "Fiducial", "coordinateSystem": system, "controlPoints": points}]}
    )


def fcsv(system, first, second):
    rows = [("1", first, "A,,,2,0"), ("2", second, "B,,,2,0"), ("3", "0,0,0", "C,,,0,0")]
    return FCSV.format(system) + "".join(f"{i},{at},0,0,0,1,1,1,0,{rest}\n" for i, at, rest in rows)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.mrk.json", markups("LPS", LPS)),
        ("p.mrk.json", markups("RAS", [[1.5, -2, 3], [-4, 5, 6.5]])),
        ("p.fcsv", fcsv("# CoordinateSystem = LPS\n", "-1.5,2,3", "4,-5,6.5")),
        ("p.fcsv", fcsv("# CoordinateSystem = RAS\n", "1.5,-2,3", "-4,5,6.5")),
        ("p.fcsv", fcsv("# CoordinateSystem = 0\n", "1.5,-2,3", "-4,5,6.5")),
        ("p.fcsv", "# columns = label,x,y,z,sel,vis\nA,1.5,-2,3,1,1\nB,-4,5,6.5,1,1\n"),
        ("p.csv", "label,r,a,s,defined\nA,1.5,-2,3,1\nB,-4,5,6.5,1\nC,0,0,0,0\n"),
    ],
)
def test_slicer_points_come_in_lps_without_the_unplaced(name, text, file):
    points = read_points(file(text, name))
    assert (points.positions.tolist(), points.names) == (LPS, ["A", "B"])


def test_slicer_files_in_voxels_or_out_of_order_are_refused(file):
    with pytest.raises(InputError, match="neither LPS nor RAS"):
        read_points(file(fcsv("# CoordinateSystem = IJK\n", "1,2,3", "4,5,6"), "p.fcsv"))
    with pytest.raises(InputError, match="row 3: the cells are not in"):
        read_points(file(FCSV.format("") + "1.5,2,3,0,0,0,1,1,1,0,A,,\n", "p.fcsv"))


def test_bigwarp_in_3d(file):
    pairs = read_pairs(file('"Pt-0","true","1","2","3","4","5","6"\n"Pt-1","true","7","8","9","1","2","3"\n'))
    assert (pairs.source.tolist(), pairs.target.tolist()) == ([[1, 2, 3], [7, 8, 9]], [[4, 5, 6], [1, 2, 3]])


def test_real_files_give_the_same_pairs_in_every_form(data):
    clean = np.loadtxt(data / "formats" / "plain.csv", delimiter=",", skiprows=1)
    stems = [data / "histology" / "lesions" / f"Izd2-29-041-w35_{stain}" for stain in ("proSPC", "HE")]
    forms = [[f"{stem}{ending}" for stem in stems] for ending in (".csv", ".pts")]
    for paths in [*forms, *(data / "formats").iterdir()]:
        pairs = read_pairs(paths)
        assert np.array_equal(np.hstack([pairs.source, pairs.target]), clean)
    ties = read_pairs(data / "icecore" / "EDC-EDML.txt")
    assert (ties.source[0].tolist(), ties.target[0].tolist()) == ([12.16], [24.94])
    assert read_pairs(sorted((data / "lung3d").glob("*.txt"))).target.shape == (100, 3)
