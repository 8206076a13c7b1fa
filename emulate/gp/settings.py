"""The options of one Gaussian process."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from emulate.arrays import Array
from emulate.errors import InputError
from emulate.gp.kernels import KERNELS
from emulate.settings import Settings, check_choice, check_count
from emulate.state import storable


@storable("gp")
@dataclass(eq=False, repr=False)
class GP(Settings):
    """How one Gaussian process is built and fitted.

    Parameters
    ----------
    kernel
        "matern12", "matern32", "matern52" or "squared_exponential", from rough to smooth.
    mean
        "zero", "constant", "linear", or a function from inputs (m, p), in their own units, to
        regression terms (m, q). The coefficients are integrated out.
    warp
        Learn a monotone stretch of each input.
    directions
        How many oblique directions to learn, on top of a length for each input.
    nugget
        "estimate", or the noise variance as a share of the process variance. Zero reproduces the runs.
    inference
        "map" (posterior mode), "ml" (maximum likelihood) or "mcmc" (average over the posterior).
    approximation
        "exact", "inducing", "neighbours", or "auto", which is exact while that is affordable.
    restarts
        Further starting points for the optimiser, beyond the best of a quick screening.
    """

    kernel: str = "matern52"
    _: KW_ONLY
    mean: str | Callable[[Array], Array] = "constant"
    warp: bool = True
    directions: int = 0
    nugget: str | float = "estimate"
    inference: str = "map"
    approximation: str = "auto"
    restarts: int = 0

    def check(self) -> None:
        """Refuse options that make no sense."""
        check_choice("kernel", self.kernel, KERNELS)
        if not callable(self.mean):
            check_choice("mean, unless it is a function,", self.mean, ("zero", "constant", "linear"))
        check_choice("inference", self.inference, ("map", "ml", "mcmc"))
        check_choice("approximation", self.approximation, ("auto", "exact", "inducing", "neighbours"))
        check_count("directions", self.directions, 0)
        check_count("restarts", self.restarts, 0)
        if self.nugget != "estimate" and not (
            isinstance(self.nugget, Real) and 0 <= float(self.nugget) < float("inf")
        ):
            raise InputError(f"nugget must be 'estimate' or a number of at least 0; got {self.nugget!r}.")
