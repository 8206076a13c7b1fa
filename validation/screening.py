"""Time and memory to screen candidates against the whole clm5 map, beside predicting one derived number."""

import resource
import sys

import numpy as np
import xarray as xr
from common import arguments, timed

import emulate as em
from emulate.ensembles.planning.space import Space


def main():
    parser = arguments(__doc__)
    parser.add_argument("--candidates", type=int, default=1_000_000)
    options = parser.parse_args()
    data = xr.load_dataset(options.data / "ensembles" / "clm5.nc")
    train, test = (data.isel(run=data["split"] == split) for split in ("train", "test"))
    emulator = em.Emulator().fit(train["x"], train["gpp"])
    total = emulator.derive(lambda gpp: gpp.sum(("lat", "lon")))
    candidates = Space.of(emulator).sample(options.candidates, seed=0)
    error = 0.02 * float(np.sqrt(train["gpp"].var("run").mean()))
    reference = timed(total.predict, candidates)[1]
    print(f"Predicting one derived number at {len(candidates):,} points takes {reference:.1f} s.")
    for method in ("pointwise", "field"):
        match = em.history_match(emulator, test["gpp"][0], error, method=method)
        kept, seconds = timed(match.plausible, candidates)
        print(f"{method}: {seconds / reference:.2f} times as long, and keeps {int(kept.sum()):,}.")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"The process peaked at {peak / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
