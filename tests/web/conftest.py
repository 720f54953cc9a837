import pytest
from browsing import LAN_NAME, profile
from playwright.sync_api import expect, sync_playwright
from serving import PATIENCE_SECONDS, ScriptedServer, write_text_files

expect.set_options(timeout=1000 * PATIENCE_SECONDS / 4)


@pytest.fixture(scope="session")
def text_files(tmp_path_factory):
    return write_text_files(tmp_path_factory.mktemp("text"))


@pytest.fixture(scope="session")
def shared_server(text_files):
    with ScriptedServer(text_files, context=100_000) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.scripts.clear()
    return shared_server


@pytest.fixture(scope="session")
def browser():
    """It can resolve no name but one, which leads to this machine."""
    names = f"--host-resolver-rules=MAP {LAN_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        options = [names, "--no-proxy-server", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium-headless-shell", args=options)


@pytest.fixture
def open_tab(browser):
    with profile(browser) as open_at:
        yield open_at


@pytest.fixture
def tab(open_tab, server):
    return open_tab(server.url)
