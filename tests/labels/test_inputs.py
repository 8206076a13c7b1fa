import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulate as em
from emulate.labels.inputs import InputLayout

TABLE = pd.DataFrame({"a": [1.0, 2.0, 4.0, 3.0], "b": [5.0, 7.0, 6.0, 8.0]})
MIXED = TABLE.assign(soil=["sand", "clay", "sand", "peat"], ice=[True, False, True, True])
ARRAY = xr.DataArray(TABLE.to_numpy(), {"name": ["a", "b"]}, ("case", "name"))


@pytest.mark.parametrize(
    "x",
    [
        TABLE[["b", "a"]],
        TABLE.astype(object),
        TABLE.rename(columns={"a": "A", "b": " b "}),
        TABLE.astype("Int64"),
        TABLE.assign(run=[3, 1, 2, 0]),
        TABLE.assign(**{"Unnamed: 0": range(4)}),
        TABLE.to_numpy(),
        TABLE.to_numpy().tolist(),
        TABLE.to_dict("list"),
        TABLE.to_dict("records"),
        TABLE.to_records(index=False),
        TABLE.to_xarray()[["b", "a"]],
        ARRAY.isel(name=[1, 0]).T,
        ARRAY.assign_coords(name=np.array([b"a ", b"b "])),
        ARRAY.to_dataset(name="design"),
    ],
)
def test_every_form_of_table_gives_the_same_matrix(x):
    np.testing.assert_array_equal(InputLayout.learn(TABLE).encode(x), TABLE.to_numpy())


@pytest.mark.parametrize(
    "x", [{"b": 5, "a": 1}, TABLE.iloc[0, ::-1], [1, 5], ARRAY[0, ::-1], TABLE.to_xarray().isel(index=0)]
)
def test_one_point(x):
    np.testing.assert_array_equal(InputLayout.learn(TABLE).encode(x), [[1, 5]])


def test_a_vector_is_many_points_of_a_single_input():
    layout = InputLayout.learn(TABLE["a"])
    assert layout.names == ("a",)
    np.testing.assert_array_equal(layout.encode(np.array([1.0, 2.0])), [[1], [2]])


def test_categories_survive_the_round_trip_and_other_spellings():
    x = MIXED.assign(beta=np.float32([0.1, 0.3, 0.1, 0.3]))
    layout = InputLayout.learn(x, categorical="beta")
    assert layout.levels == (0, 0, 3, 2, 2)
    assert layout.decode(layout.encode(x)).to_dict("list") == x.to_dict("list")
    as_read = x.assign(beta=[0.1, 0.3, 0.1, 0.3], ice=["TRUE", "false", "1", "True"], soil=x.soil + " ")
    np.testing.assert_array_equal(layout.encode(as_read), layout.encode(x))
    assert InputLayout.learn(MIXED.to_xarray()).categories == InputLayout.learn(MIXED).categories


def test_declaring_a_category_beats_reading_it_as_a_number():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.random(120), "kind": rng.permutation(120) % 12})
    # Two of the codes are nearly the same number, yet unrelated.
    effect = rng.normal(size=12)
    y = effect[x.kind] + np.sin(4 * x.a)
    x["kind"] = x.kind // 2 + 1e-4 * (x.kind % 2)
    errors = [
        (em.Emulator("separable", categorical=names).fit(x[:90], y[:90]).predict(x[90:]).mean - y[90:]).std()
        for names in (["kind"], None)
    ]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (MIXED.rename(columns={"a": "c"}), "lacks the inputs 'a'"),
        (MIXED.rename(columns={"a": "A", "b": "a "}), "lacks the inputs 'a', 'b'"),
        (np.ones((2, 3)), "3 columns"),
        (np.ones((2, 2, 4)), "shape"),
        (MIXED.assign(a=[1, np.inf, 2, 3]), "'a' is NaN, infinite or not a number in the rows 1"),
        (MIXED.assign(a=["1", "n/a", "2", "3"]), "'n/a'"),
        (MIXED.assign(soil="silt"), "'silt', which no training run had"),
        (MIXED.assign(soil=None), "'soil' is missing"),
        (MIXED.assign(a=pd.Timestamp("2000")), "Convert it"),
        (pd.concat([MIXED, MIXED.a], axis=1), "Several columns"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "equally long"),
        ("design.csv", "must be an xarray or pandas object"),
    ],
)
def test_bad_points_are_refused(x, message):
    with pytest.raises(em.InputError, match=message):
        InputLayout.learn(MIXED).encode(x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (TABLE.assign(a=["1.5", "2.5", "n/a", "0.5"]), "numbers and also the text 'n/a'"),
        (TABLE.assign(tag=list("wxyz")), "set_index"),
        (TABLE[[]], "no inputs"),
    ],
)
def test_bad_training_inputs_are_refused(x, message):
    with pytest.raises(em.InputError, match=message):
        InputLayout.learn(x)


def test_columns_that_are_not_inputs_are_named():
    with pytest.warns(em.DataWarning, match="'soil', 'ice'"):
        InputLayout.learn(TABLE).encode(MIXED)


def test_single_precision_does_not_put_a_training_run_outside():
    x = TABLE / 3
    assert not InputLayout.learn(x).outside(x.to_numpy("float32").astype(float)).any()


def test_labels_survive_a_dict_of_data_arrays_and_the_selection_of_one_run():
    layout, x = InputLayout.learn(TABLE), TABLE.set_axis(pd.Index([7, 8, 9, 10], name="run")).to_xarray()
    table = layout.table({"a": x.a, "b": x.b[::-1]})
    pd.testing.assert_frame_equal(table.sort_index(), x.to_dataframe())
    for one in (x.sel(run=9), x.to_dataarray("parameter").sel(run=9)):
        assert layout.table(one).index.tolist() == [9]


def test_one_category_may_be_declared_by_its_position():
    assert InputLayout.learn([[0.1, 0], [0.2, 1], [0.3, 1]], categorical=1).levels == (0, 2)
