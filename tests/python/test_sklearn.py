"""The estimators pass scikit-learn's checks, and find what its direct solvers do."""

import numpy as np
import pytest

halp = pytest.importorskip("halp")
pytest.importorskip("sklearn", minversion="1.6")

from sklearn import datasets, exceptions, linear_model  # noqa: E402
from sklearn.utils.estimator_checks import parametrize_with_checks  # noqa: E402

from halp.sklearn import LogisticRegression, Ridge  # noqa: E402


@parametrize_with_checks([LogisticRegression(), Ridge()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["breast_cancer", "wine"])
def test_logistic_regression_on_raw_columns_agrees_with_newtons_method(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    weights = np.random.default_rng(0).uniform(size=len(y))
    ours = LogisticRegression(C=0.5).fit(x, y, weights)
    theirs = linear_model.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12)
    theirs.fit(x, y, weights)
    # Gradients of 1e-10, over a least curvature of 1e-4 along the intercepts.
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_ridge_agrees_with_the_singular_value_decomposition(fit_intercept):
    x, y = datasets.load_linnerud(return_X_y=True)
    ours = Ridge(3, fit_intercept=fit_intercept).fit(x, y)
    theirs = linear_model.Ridge(3, fit_intercept=fit_intercept, solver="svd").fit(x, y)
    # 1e-12 of a first gradient of 3e4, over a least curvature of 0.1.
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)


def test_a_fit_that_falls_short_warns():
    with pytest.warns(exceptions.ConvergenceWarning, match="above the tolerance"):
        Ridge(max_iter=5).fit(*datasets.load_diabetes(return_X_y=True))
