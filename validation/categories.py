"""FAMOUS climate maps: the input `beta` declared as a category, against the same input read as a number."""

import xarray as xr
from common import arguments

import emulate as em

if __name__ == "__main__":
    runs = xr.load_dataset(arguments(__doc__).parse_args().data / "special" / "famous_categorical.nc")
    train, test = (runs.sel(run=runs["split"] == part) for part in ("train", "test"))
    outputs = ["surface_temperature", "precipitation"]
    errors = {}
    for reading, categorical in {"number": None, "category": ["beta"]}.items():
        emulator = em.Emulator(categorical=categorical).fit(train["x"], train[outputs])
        scores = emulator.validate(test["x"], test[outputs]).scores
        errors[reading] = scores["nrmse"]
        print(f"beta as a {reading}\n{scores[['nrmse', 'crps', 'coverage']].round(3)}\n")
    print("NRMSE as a category, over that as a number")
    print((errors["category"] / errors["number"]).round(2).to_string())
