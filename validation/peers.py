"""Other packages, set up as for the scores in `peers.csv`. They take inputs on the unit cube."""

import warnings

import numpy as np
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel


def scikit_learn(x, y):
    """One Matérn 5/2 kernel, with a length for each input and a nugget, for all columns of `y`."""
    kernel = ConstantKernel() * Matern(np.ones(x.shape[1]), nu=2.5) + WhiteKernel(1e-4, (1e-10, 1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)


class OnComponents:
    """A model for each of ten principal components, with the rest as noise."""

    def __init__(self, x, y):
        self.pca = PCA(min(10, y.shape[1]), random_state=0)
        scores = self.pca.fit_transform(y)
        self.remainder = (y - self.pca.inverse_transform(scores)).var(axis=0)
        self.models = [self.fit_one(x, column) for column in scores.T]

    def predict(self, x):
        """The mean and standard deviation of every output."""
        mean, std = np.array([self.predict_one(model, x) for model in self.models]).transpose(1, 2, 0)
        return self.pca.inverse_transform(mean), np.sqrt(std**2 @ self.pca.components_**2 + self.remainder)


class ScikitLearnOnComponents(OnComponents):
    def fit_one(self, x, y):
        return scikit_learn(x, y)

    def predict_one(self, model, x):
        return model.predict(x, return_std=True)


class LibKrigingOnComponents(OnComponents):
    def fit_one(self, x, y):
        import pylibkriging

        return pylibkriging.Kriging(np.ascontiguousarray(y), np.asfortranarray(x), "matern5_2")

    def predict_one(self, model, x):
        return [part.ravel() for part in model.predict(np.asfortranarray(x), True, False, False)[:2]]
