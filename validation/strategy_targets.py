"""LMC and OutputsAsInputs against scikit-learn and GPyTorch, and the memory of OutputsAsInputs.

GPyTorch is not a dependency: the comparison with it is made only where it is installed.
"""

import resource
import warnings
from importlib.util import find_spec

import numpy as np
from common import arguments, load_split, timed
from peers import ScikitLearnOnComponents
from strategy_scores import labelled_training, score

import emulate as em

# Adam has converged once this many steps together gain less than this much log likelihood.
PATIENCE, LEAST_GAIN, MOST_STEPS = 50, 0.5, 3000


def gpytorch_lcm(split):
    """A rank-one Matérn 5/2 term for each output, with exact solves. Returns scores and seconds."""
    import gpytorch
    import torch

    x, x_test = map(torch.tensor, split.unit_inputs())
    centre, scale, outputs = split.y.mean(axis=0), split.y.std(axis=0), split.y.shape[1]
    y = torch.tensor((split.y - centre) / scale)

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            noise = gpytorch.constraints.GreaterThan(1e-6)
            super().__init__(
                x, y, gpytorch.likelihoods.MultitaskGaussianLikelihood(outputs, noise_constraint=noise)
            )
            kernels = [gpytorch.kernels.MaternKernel(2.5, ard_num_dims=x.shape[1]) for _ in range(outputs)]
            self.mean = gpytorch.means.MultitaskMean(gpytorch.means.ConstantMean(), outputs)
            self.kernel = gpytorch.kernels.LCMKernel(kernels, outputs, rank=1)

        def forward(self, points):
            return gpytorch.distributions.MultitaskMultivariateNormal(self.mean(points), self.kernel(points))

    def train(model):
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser, lowest = torch.optim.Adam(model.parameters(), lr=0.1), [np.inf] * PATIENCE
        for step in range(MOST_STEPS):
            optimiser.zero_grad()
            loss = -likelihood(model(x), y)
            loss.backward()
            optimiser.step()
            lowest.append(min(lowest[-1], loss.item() * y.numel()))
            if lowest[step] - lowest[-1] < LEAST_GAIN:
                break
        return step + 1

    torch.manual_seed(0)
    model = Model().double()
    steps, seconds = timed(train, model)
    print(f"GPyTorch took {steps} of at most {MOST_STEPS} steps")
    with torch.no_grad():
        predicted = model.eval().likelihood(model(x_test))
        mean, std = centre + scale * predicted.mean.numpy(), scale * predicted.stddev.numpy()
    return split.scores(mean, std) | {"seconds": seconds}


def show(label, scores, peer_seconds=None):
    speed = f", {peer_seconds / scores['seconds']:.1f} times as fast" if peer_seconds else ""
    print(f"{label}: " + ", ".join(f"{name} {value:.4g}" for name, value in scores.items()) + speed)


def main():
    data = arguments(__doc__).parse_args().data / "ensembles"
    warnings.simplefilter("ignore", em.DataWarning)

    def ours(strategy, name):
        return score(strategy, load_split(data / f"{name}.nc"), *labelled_training(data / f"{name}.nc"))

    # First, so that the peak is this fit's.
    show("ebm, OutputsAsInputs", ours(em.OutputsAsInputs(), "ebm"))
    print(
        f"peak memory of the whole process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"
    )

    fair = load_split(data / "fair.nc")
    seconds = timed(ScikitLearnOnComponents, fair.unit_inputs()[0], fair.y)[1]
    print(f"fair, scikit-learn on 10 components: seconds {seconds:.3g}")
    for strategy in (em.LMC(), em.OutputsAsInputs()):
        show(f"fair, {strategy}", ours(strategy, "fair"), seconds)

    peer = gpytorch_lcm(load_split(data / "diamond.nc")) if find_spec("gpytorch") else {}
    show("diamond, GPyTorch" if peer else "GPyTorch is not installed", peer)
    show("diamond, general LMC", ours(em.LMC(orthogonal=False), "diamond"), peer.get("seconds"))


if __name__ == "__main__":
    main()
