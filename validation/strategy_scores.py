"""Score every strategy on every shared ensemble that it suits."""

import warnings

import pandas as pd
import xarray as xr
from common import arguments, best_peers, load_split, timed

import emulate as em

STRATEGIES = {
    "Stack": em.Stack(),
    "Independent": em.Independent(),
    "PCA": em.PCA(),
    "Separable": em.Separable(),
    "LMC": em.LMC(),
    "general LMC": em.LMC(orthogonal=False),
    "Convolution": em.Convolution(),
    "OutputsAsInputs": em.OutputsAsInputs(),
}
# Independent can fit more outputs than this, but takes many minutes.
MOST_INDEPENDENT = 1000


def labelled_training(path):
    """The training runs on their grid, masked to the scored cells, and that mask."""
    data = xr.load_dataset(path)
    y = data[data.attrs["target"]].astype(float)
    train = y[data["split"] == "train"]
    scored = y.notnull().all("run") & (train.max("run") > train.min("run"))
    return train.where(scored), scored.values


def score(strategy, split, y, scored):
    emulator, seconds = timed(em.Emulator(strategy).fit, split.x, y, groups=split.groups)
    prediction = emulator.predict(split.x_test)
    scores = split.scores(prediction.mean.values[:, scored], prediction.std.values[:, scored])
    return scores | {"seconds": seconds}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES, choices=STRATEGIES)
    options = parser.parse_args()
    warnings.simplefilter("ignore", em.DataWarning)
    rows = {}
    for name in options.only:
        path = options.data / "ensembles" / f"{name}.nc"
        split, (y, scored) = load_split(path), labelled_training(path)
        for label in options.strategies:
            if label == "Independent" and scored.sum() > MOST_INDEPENDENT:
                continue
            try:
                rows[label, name] = score(STRATEGIES[label], split, y, scored)
            except em.InputError as refusal:
                print(f"{name}: {refusal}")
    table = pd.DataFrame(rows).T
    for column in table:
        wide = table[column].unstack().reindex(list(options.strategies))
        if column in ("nrmse", "crps"):
            wide.loc["best peer"] = best_peers(options.data)[column]
        print(f"\n{column}\n{wide.to_string(float_format='{:.3g}'.format, na_rep='')}")


if __name__ == "__main__":
    main()
