"""Driving Chromium and Firefox through WebDriver."""

import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

# The browser's executable and its driver's.
EXECUTABLES = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox", "geckodriver")}
VIEWPORT_HEIGHT = 900
TIMEOUT_SECONDS = 30


def start_driver(name):
    """Both paths are given, so that Selenium downloads nothing."""
    browser_path, driver_path = map(shutil.which, EXECUTABLES[name])
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        driver_type = webdriver.Firefox
        service = webdriver.FirefoxService(driver_path)
    else:
        options = webdriver.ChromeOptions()
        options.add_argument("--headless")
        options.add_argument("--no-sandbox")  # the sandbox is not available to root
        options.add_argument("--disable-dev-shm-usage")
        driver_type = webdriver.Chrome
        service = webdriver.ChromeService(driver_path)
    options.binary_location = browser_path
    options.enable_bidi = True
    return driver_type(options=options, service=service)


class Page:
    """The browser's one tab. Selectors are CSS, and mean their first match."""

    def __init__(self, driver, width):
        self.driver = driver
        # Unlike a window, a viewport can be as narrow as a phone.
        viewport = {"width": width, "height": VIEWPORT_HEIGHT}
        driver.browsing_context.set_viewport(
            context=driver.current_window_handle, viewport=viewport
        )

    def open(self, path):
        self.driver.get(path.as_uri())

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def find_all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def get_text(self, selector="body"):
        """Return only text that is displayed."""
        return self.find(selector).text

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def wait_until(self, predicate):
        WebDriverWait(self.driver, TIMEOUT_SECONDS, 0.05).until(lambda _: predicate())

    def scroll_to(self, selector):
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", self.find(selector))

    def click(self, selector):
        """Click on the centre of the element."""
        self.scroll_to(selector)
        self.find(selector).click()

    def press_key(self, key, modifier=None):
        actions = webdriver.ActionChains(self.driver)
        if modifier:
            actions.key_down(modifier).send_keys(key).key_up(modifier)
        else:
            actions.send_keys(key)
        actions.perform()

    def get_video_property(self, name, index=0):
        return self.find_all("video")[index].get_property(name)

    def wait_for_video(self, index=0):
        self.wait_until(lambda: self.get_video_property("videoWidth", index))
