import shutil

import pytest

from tests.vidrec.report.browser import EXECUTABLES, Page, start_driver


@pytest.fixture(scope="package", params=EXECUTABLES)
def driver(request):
    names = EXECUTABLES[request.param]
    if not all(map(shutil.which, names)):
        pytest.skip(f"needs {' and '.join(names)} on PATH")
    with start_driver(request.param) as driver:
        yield driver


@pytest.fixture(params=[1280, 390])
def page(driver, request):
    """A tab. After the test, it must have raised no error, run no markup and fit its width."""
    errors = []
    handler_id = driver.script.add_javascript_error_handler(errors.append)
    page = Page(driver, request.param)
    yield page
    driver.script.remove_javascript_error_handler(handler_id)
    assert not errors
    assert not page.find_all("img[src=x]")
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param
    assert not page.evaluate("[...document.images].filter(image => !image.naturalWidth).length")
