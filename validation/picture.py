"""The README's picture: the CLM5 test run whose error is the median one."""

import numpy as np
import xarray as xr
from common import arguments
from matplotlib.figure import Figure

import emulate as em

if __name__ == "__main__":
    runs = xr.load_dataset(arguments(__doc__).parse_args().data / "ensembles" / "clm5.nc")
    train, test = (runs.sel(run=runs["split"] == part) for part in ("train", "test"))
    predicted = em.Emulator().fit(train["x"], train["gpp"]).predict(test["x"])
    errors = predicted.mean - test["gpp"]
    typical = np.argsort((errors**2).mean(("lat", "lon")).values)[test.sizes["run"] // 2]
    usual = train["gpp"].mean("run")
    panels = {
        "Simulated, less the ensemble mean": test["gpp"][typical] - usual,
        "Emulated, less the ensemble mean": predicted.mean[typical] - usual,
        "Error × 10": 10 * errors[typical],
        "Predicted standard deviation × 10": 10 * predicted.std[typical],
    }
    limit = float(abs(test["gpp"][typical] - usual).quantile(0.98))
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    for axes, (title, field) in zip(figure.subplots(2, 2).flat, panels.items(), strict=True):
        field = (
            field.assign_coords(lon=(field["lon"] + 180) % 360 - 180).sortby("lon").sel(lat=slice(-58, 80))
        )
        mesh = axes.pcolormesh(field["lon"], field["lat"], field, cmap="BrBG", vmin=-limit, vmax=limit)
        axes.set(title=title, xticks=[], yticks=[], facecolor="#c9d3dc")
    figure.colorbar(mesh, ax=figure.axes, label=f"GPP ({test['gpp'].attrs.get('units', '')})", shrink=0.8)
    figure.savefig("docs/clm5.png", dpi=100)
