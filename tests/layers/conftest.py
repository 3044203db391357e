import pytest

from antiphon.kernels import backend


@pytest.fixture(params=backend.AVAILABLE)
def each_backend(request):
    """Forces each set of kernels that this processor can run, and plain torch."""
    backend.select(request.param)
    yield request.param
    backend.select()
