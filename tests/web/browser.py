"""Driving the page as a person on a poor network does."""

from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 390, "height": 844}}


def fits_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def get_route(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).query))


def wait_until_rendered(page):
    expect(page.locator("body:not([aria-busy]) .tea")).to_be_visible()


def open_tab(page, name):
    page.click(f'#pages [data-page="{name}"]')
    expect(page.locator("body")).to_have_attribute("data-page-name", name)
    wait_until_rendered(page)


@contextmanager
def add_latency(page, latency_ms=700):
    session = page.context.new_cdp_session(page)
    conditions = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", conditions | {"latency": latency_ms})
    yield
    session.send("Network.emulateNetworkConditions", conditions | {"latency": 0})
    session.detach()


def double_tap(locator, gap_ms=150):
    """Click twice at one position, whatever is there by the second click."""
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    position = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    locator.page.mouse.click(*position)
    locator.page.wait_for_timeout(gap_ms)
    locator.page.mouse.click(*position)


@contextmanager
def cut_network(page):
    """Go offline. On leaving, wait for the banner, reconnect, and wait for it to go."""
    page.context.set_offline(True)
    yield
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()


def drop_next_response(page, url_pattern):
    """Let the next matching request reach the server, and lose its response."""

    def drop_response(route):
        route.fetch()
        route.abort()

    page.route(url_pattern, drop_response, times=1)
