"""The default emulator against the best peer on the eight ensembles, and its time against scikit-learn's."""

import warnings

import numpy as np
import pandas as pd
from common import arguments, best_peers, geometric_mean, load_split, timed
from peers import ScikitLearnOnComponents

import emulate as em


def measure(split, peer, time_peer):
    emulator, seconds = timed(em.Emulator().fit, split.x, split.y)
    with warnings.catch_warnings(action="ignore", category=em.DataWarning):
        predicted = emulator.predict(split.x_test)
        average = emulator.derive(lambda y: y.mean(axis=-1)).predict(split.x_test)
    scores = split.scores(predicted.mean, predicted.std)
    row = {
        "nrmse": scores["nrmse"],
        "best peer": peer["nrmse"],
        "nrmse ratio": scores["nrmse"] / peer["nrmse"],
        "crps ratio": scores["crps"] / peer["crps"],
        "coverage": scores["coverage"],
        "coverage of mean": np.mean(np.abs(split.y_test.mean(axis=1) - average.mean) <= 1.96 * average.std),
        "seconds": seconds,
    }
    if time_peer:
        row["time ratio"] = seconds / timed(ScikitLearnOnComponents, split.unit_inputs()[0], split.y)[1]
    return row


def main():
    parser = arguments(__doc__)
    parser.add_argument("--no-peer", action="store_true", help="do not fit and time scikit-learn")
    options = parser.parse_args()
    peers = best_peers(options.data)
    table = pd.DataFrame(
        {
            name: measure(
                load_split(options.data / "ensembles" / f"{name}.nc"), peers.loc[name], not options.no_peer
            )
            for name in options.only
        }
    ).T
    table.loc["geometric mean"] = table.filter(like="ratio").apply(geometric_mean)
    print(table.round(4).to_string(na_rep=""))


if __name__ == "__main__":
    main()
