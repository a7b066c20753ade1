import pytest

import covariance_mean
import pca


@pytest.mark.parametrize("example", [pca, covariance_mean], ids=lambda module: module.__name__)
def test_an_example_agrees_with_numpy(example):
    example.main()  # Each ends by asserting that it does.
