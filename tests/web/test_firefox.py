"""The console's main paths in Firefox. Playwright cannot drive Debian's build, so Selenium does."""

import pytest
from selenium import webdriver
from selenium.common import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.servers import free_port, program
from tests.support.waiting import finished

pytestmark = pytest.mark.slow

# No telemetry, updates or other traffic of its own. With no DNS, whatever is left goes nowhere.
QUIET = {
    "app.normandy.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "toolkit.telemetry.enabled": False,
}


class Firefox(webdriver.Firefox):
    """Each method waits, since a live update may bring or replace an element at any time."""

    def _until(self, probe):
        WebDriverWait(self, 30, 0.05, [WebDriverException]).until(lambda _: probe())

    def shows(self, selector, words):
        self._until(lambda: words in self.find_element(By.CSS_SELECTOR, selector).text)

    def fill(self, selector, text):
        self._until(lambda: not self.find_element(By.CSS_SELECTOR, selector).send_keys(text))

    def press(self, label, within=""):
        path = f"{within}//button[normalize-space()='{label}']"
        self._until(lambda: not self.find_element(By.XPATH, path).click())


@pytest.fixture
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr", "firefox")
    options.add_argument("-headless")
    for name, value in QUIET.items():
        options.set_preference(name, value)
    with Firefox(options, webdriver.FirefoxService(program("geckodriver"))) as browser:
        yield browser


def test_a_person_signs_in_submits_watches_approves_and_retries(firefox, fleet):
    address = f"127.0.0.1:{free_port()}"
    web = fleet.start("web", "--listen", address, env={"RTQ_WEB_TOKEN": "sesame"})
    fleet.worker(app="tests.web.app:app")
    web.says("http://")
    firefox.get(f"http://{address}/submit?handler=agent")
    firefox.fill("[name=token]", "sesame ")
    firefox.press("Open the console")

    firefox.fill("#submit textarea", "tides")
    firefox.press("Submit")
    firefox.shows("#log", "reading about tides")
    firefox.execute_script("window.isSamePage = true")
    (agent,) = fleet.app.list(state="in_progress")
    fleet.flag(f"read-{agent.id}")
    firefox.shows("#log", "finished reading")
    firefox.shows(".request", "Publish tides?")
    firefox.fill(".request [name=note]", "go")
    firefox.press("Approve")
    firefox.press("Reject", within="//li[contains(., 'Announce it?')]")
    assert fleet.app.get(agent.id).result(30) == [[True, "go"], [False, None]]
    firefox.shows("h1 + .state", "completed")
    assert firefox.execute_script("return window.isSamePage")

    fragile = fleet.task("fragile")
    finished(fragile)
    firefox.get(f"http://{address}/task?id={fragile.id}")
    firefox.press("Retry with changes…")
    firefox.fill("#retry [name=note]", "use the subtotal")
    firefox.press("Retry", within="//*[@id='retry']")
    firefox.shows("#result", "use the subtotal")
