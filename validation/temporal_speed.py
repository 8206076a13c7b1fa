"""TemporalGP's Matérn 3/2 likelihood against celerite2's, and its growth with the record. Half a minute.

Needs `pip install celerite2`. Both sides start from the times and the values, with nothing precomputed.
"""

import argparse
import tracemalloc

import celerite2
import numpy as np
from common import timed

from emulate.systems import Matern32, TemporalGP

VARIANCE, LENGTH, NOISE = 1.3, 2.0, 0.1


def record(count, regular):
    rng = np.random.default_rng(0)
    t = np.arange(count) / 10 if regular else np.sort(rng.uniform(0, count / 10, count))
    return t, np.sin(t) + np.sqrt(NOISE) * rng.standard_normal(count)


def fitted(t, y):
    return TemporalGP(Matern32(variance=VARIANCE, length=LENGTH), noise=NOISE, level=0).fit(t, y)


def peer(t, y):
    # celerite2 only approaches this kernel as eps goes to zero.
    gp = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=VARIANCE**0.5, rho=LENGTH, eps=1e-5))
    gp.compute(t, diag=NOISE, check_sorted=False)
    return gp.log_likelihood(y)


def fastest(function, *args, repeats=5):
    return min((timed(function, *args) for _ in range(repeats)), key=lambda result: result[1])


def peak_bytes(function, *args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    for regular in (False, True):
        t, y = record(10**6, regular)
        (ours, seconds), (theirs, peer_seconds) = fastest(fitted(t, y).log_likelihood), fastest(peer, t, y)
        print(
            f"A million {'regular' if regular else 'irregular'} times: {peer_seconds / seconds:.2f} times as "
            f"fast as celerite2 (target: 1); relative difference {abs(ours / theirs - 1):.0e}"
        )
    print("    points  likelihood, ns a point  fit and likelihood, peak bytes a point")
    for count in (10**5, 10**6, 10**7):
        t, y = record(count, regular=False)
        seconds = fastest(fitted(t, y).log_likelihood, repeats=3)[1]
        peak = peak_bytes(lambda t, y: fitted(t, y).log_likelihood(), t, y)
        print(f"{count:10,}  {seconds / count * 1e9:22.1f}  {peak / count:38.1f}")


if __name__ == "__main__":
    main()
