"""Design, run, emulate and validate a real crop model: WOFOST, on the demo wheat site of `pcse`.

Needs `pip install pcse`. Interrupt it and start it again: the runs in `wofost_runs/` are not repeated.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pcse  # Builds its demo database on first import, which must happen before the workers start.

import emulate as em

GRID, CROP, YEAR = 31031, 1, 2000
DAYS = pd.date_range("2000-01-01", "2000-06-15", name="time")
SPACE = {
    "TSUM1": (1100, 1400),  # degree days from emergence to flowering
    "TSUM2": (800, 1100),  # degree days from flowering to maturity
    "TDWI": (130, 290),  # initial dry weight, kg/ha
    "SPAN": (26, 37),  # life span of leaves, days
    "CVO": (0.62, 0.79),  # efficiency of conversion into grain
    "WAV": (4, 16),  # initial soil water, cm
}


def wofost(**parameters):
    """Daily leaf area and the final yield."""
    from pcse.models import Wofost72_WLP_CWB
    from pcse.start_wofost import namedtuple_factory
    from pcse.tests import db_input as demo

    with closing(sqlite3.connect(Path(pcse.settings.PCSE_USER_HOME, "pcse.db"))) as database:
        database.row_factory = namedtuple_factory
        values = pcse.base.ParameterProvider(
            sitedata=demo.fetch_sitedata(database, GRID, YEAR),
            soildata=demo.fetch_soildata(database, GRID),
            cropdata=demo.fetch_cropdata(database, GRID, YEAR, CROP),
        )
        weather = demo.GridWeatherDataProvider(database, grid_no=GRID)
        management = demo.AgroManagementDataProvider(database, GRID, CROP, YEAR)
    for name, value in parameters.items():
        values.set_override(name, value)
    model = Wofost72_WLP_CWB(values, weather, management)
    model.run_till_terminate()

    daily = pd.DataFrame(model.get_output())
    # Runs ripen on different days, and all must share one time axis. A ripe crop has no green leaves.
    leaf_area = daily.set_index(pd.to_datetime(daily["day"]))["LAI"].reindex(DAYS).fillna(0)
    return {"leaf_area": leaf_area, "grain": daily["TWSO"].max()}


design = em.design(SPACE, 15, seed=0, extend=em.design(SPACE, 45, seed=0))
runs = em.run(wofost, design, store="wofost_runs", timeout=120)
print(runs)

x, y = runs.inputs, runs.outputs
emulator = em.Emulator("pca").fit(x[:45], y.isel(run=slice(45)))
print(emulator.validate(x[45:], y.isel(run=slice(45, None))))

prediction = emulator.predict(x[-1:])
low, high = (end.leaf_area.squeeze() for end in prediction.interval(0.95))
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.fill_between(DAYS, low, high, alpha=0.3, label="emulator, 95% interval")
axes.plot(DAYS, y.leaf_area[-1], "k", label="WOFOST, a run left out of training")
axes.set_ylabel("Leaf area index")
axes.legend()
figure.savefig("wofost.png", dpi=120)
print("Wrote wofost.png")
