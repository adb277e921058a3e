from concurrent.futures import ThreadPoolExecutor

import pytest

SIDE_BY_SIDE = 6


@pytest.fixture(scope="module")
def side_by_side(request):
    """Most of a fault's time is spent waiting for a timeout, so a module's chosen cases all start at once.

    Gives a function that takes the work for one case's parameters, and returns a future for each test id.
    """
    items = [i for i in request.session.items if i.module is request.module and "trials" in i.fixturenames]
    pool = ThreadPoolExecutor(SIDE_BY_SIDE)
    yield lambda work: {item.nodeid: pool.submit(work, **item.callspec.params) for item in items}
    pool.shutdown(cancel_futures=True)
