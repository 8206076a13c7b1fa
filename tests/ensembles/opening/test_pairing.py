from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emulate as em
from emulate.ensembles.opening.names import ids_in_names
from emulate.ensembles.opening.pairing import pair_by_id, pair_in_order

IDS = [0, 1, 2, 9, 10, 11, 100]


def found(names, known=IDS, pattern=None):
    files = [Path("/scratch/wave2", name) for name in names]
    ids = ids_in_names(files, pd.Index(known), pattern)
    return [ids.get(file) for file in files]


def table(ids=None, rows=4):
    return pd.DataFrame({"a": range(len(ids) if ids else rows)}, index=ids and pd.Index(ids, name="id"))


def rows_of(pairs):
    return [None if run is None else pairs.design.a[run] for run in pairs.ids]


@pytest.mark.parametrize(
    "templates",
    [
        ["velsurf_g9000m_id_{0}_0_50.nc"],
        ["PPEn11_LHC{0:04d}.clm2.h0.2005-02-01.nc4"],
        ["{0}/output.nc"],
        ["run{0}/out_{0:03d}.nc"],
        ["tas_{0}.nc", "co2_{0}.nc", "n2o_10m_{0}.nc"],
        ["run{0}_1990.nc", "run{0}_1991.nc"],
        ["{0}_part1.nc", "{0}_part2.nc"],
        [f"m{{0}}_month{month:02d}.nc" for month in range(1, 13)],
        ["tas_r1i1p{0}f1.nc"],
        ["run{0}_job{1}.nc"],
    ],
)
def test_the_id_is_found_among_other_numbers(templates):
    names = [template.format(run, 88231 - 7 * run) for template in templates for run in IDS]
    assert found(names) == [str(run) for run in IDS] * len(templates)


def test_two_possible_ids_are_refused_with_patterns_that_work():
    names = [f"a{run}_b{other}.nc" for run, other in zip(IDS, reversed(IDS), strict=True)]
    with pytest.raises(em.InputError, match=r"id_pattern='a\{id\}_b\*' or id_pattern='a\*_b\{id\}'"):
        found(names)
    assert found(names, pattern="a{id}_b*") == found(names, pattern=r"a(\d+)") == list(map(str, IDS))
    assert found(names, pattern="a*_b{id}") == list(map(str, reversed(IDS)))


def test_odd_files_get_no_id():
    assert found(["run1.nc", "run2.nc", "run9.nc", "mask_v2.nc", "run1_old.nc"]) == [
        "1",
        "2",
        "9",
        None,
        None,
    ]


def test_ids_that_are_names():
    known = ["warm", "warm_2", "cold", "LHC0010"]
    assert found(["tas.warm.nc", "tas.warm_2.nc", "cold/tas.nc", "LHC10.nc", "warmer.nc"], known) == [
        *known,
        None,
    ]
    with pytest.raises(em.InputError, match="each of the runs"):
        found(["warm_cold.nc", "cold.nc"], known)


def test_names_without_ids_are_never_paired_by_their_order():
    with pytest.raises(em.InputError, match="No number tells apart"):
        found(["a.nc", "b.nc"])


@given(st.permutations(range(12)), st.sampled_from([0, 1]))
def test_rows_without_ids_count_from_where_the_runs_do(order, start):
    assert rows_of(pair_by_id(table(rows=12), [start + row for row in order], None)) == order


@pytest.mark.parametrize("labels", [[1, 2, 3], [0, 1, 2], [0, 1, 2, 3, 4], [10, 20, 30, 40]])
def test_an_uncertain_first_row_must_be_given(labels):
    with pytest.raises(em.InputError, match="first_id="):
        pair_by_id(table(), labels, None)


def test_first_id_settles_it():
    assert rows_of(pair_by_id(table(), [1, 2, 3], 0)) == [1, 2, 3]
    assert rows_of(pair_by_id(table(), [1, 2, 3], 1)) == [0, 1, 2]


def test_ids_from_zero_against_ids_from_one():
    design = table([0, 1, 2, 3])
    with pytest.raises(em.InputError, match="Give first_id=1 if"):
        pair_by_id(design, [1, 2, 4], None)
    assert rows_of(pair_by_id(design, [1, 2, 4], 1)) == [0, 1, 3]
    assert rows_of(pair_by_id(design, [1, 2, 4], 0)) == [1, 2, None]


def test_a_run_zero_is_a_control_only_if_the_last_ids_agree():
    design = table([1, 2, 3, 4])
    assert rows_of(pair_by_id(design, [0, 1, 4], None)) == [None, 0, 3]
    with pytest.raises(em.InputError, match="Give first_id=0 if"):
        pair_by_id(design, [0, 1, 2], None)


def test_named_ids_pair_with_their_numbers():
    assert rows_of(pair_by_id(table(["LHC0002", "LHC0001", "LHC0010"]), ["10", "1"], None)) == [2, 1]
    assert rows_of(pair_by_id(table([2, 1, 10]), ["m010", "m001"], None)) == [2, 1]
    with pytest.raises(em.InputError, match="None of the runs"):
        pair_by_id(table(["LHC0001", "LHC0002"]), ["OAT0001", "OAT0002"], None)


def test_order_counts_only_where_nothing_contradicts_it():
    assert rows_of(pair_in_order(table([1, 2, 3]), None, 3, None)) == [0, 1, 2]
    assert rows_of(pair_in_order(table([3, 1, 2]), pd.Index([1, 2, 3]), 3, None)) == [1, 2, 0]
    assert rows_of(pair_in_order(table([3, 1, 2]), None, 3, 0)) == [1, 2, 0]
    with pytest.raises(em.InputError, match="not in the order of their ids"):
        pair_in_order(table([3, 1, 2]), None, 3, None)
    with pytest.raises(em.InputError, match="4 rows, but the outputs hold 3 runs"):
        pair_in_order(table(), None, 3, None)


@pytest.mark.parametrize("labels", [[1, 2, 3], [0, 1, 2, 3, 4]])
def test_saved_row_numbers_do_not_settle_where_the_runs_start(labels):
    with pytest.raises(em.InputError, match="first_id="):
        pair_by_id(table([0, 1, 2, 3]).rename_axis("row"), labels, None)
