"""The console's pages in headless Chromium, and its access checks over plain HTTP."""

import re

import aiohttp
import pytest
from playwright.async_api import async_playwright

from console_svc import service
from skillway.registry.v1.access_pb2 import RevokeKeyRequest
from skillway.registry.v1.registry_pb2 import GetStatusRequest
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_input_schema

MARKUP = """"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""
SESSION_SECRET = "a secret that two consoles share"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
async def console_url(stack, upstream):
    await stack.publish(
        upstream.make_manifest(
            "parcel.track",
            description=f"Find a parcel. {MARKUP}",
            owner=MARKUP,
            intent={"examples": ["where is my parcel", MARKUP]},
            inputSchema=make_input_schema(**{MARKUP: {"description": MARKUP, "enum": [MARKUP]}}),
        ),
        upstream.make_manifest(
            "weather.get", owner="sky-team", intent={"examples": ["will it rain"]}
        ),
    )
    return await start_console(stack)


async def start_console(stack):
    """Start a console replica and return its URL."""
    settings = service.Settings(
        stack.registry.address, stack.router.address, session_secret=SESSION_SECRET
    )
    return (await stack.start_service(service.serve_console(settings))).address


@pytest.fixture
async def open_session(console_url, require_binary):
    """Yield a function that signs in with an API key and returns the browser page.

    A dialog, a Content-Security-Policy violation or a request to another host fails the test.
    """
    violations = []

    def record_policy_violation(message):
        if "Policy" in message.text:
            violations.append(message.text)

    def record_external_request(request):
        if not request.url.startswith(console_url):
            violations.append(request.url)

    async with async_playwright() as driver:
        browser = await driver.chromium.launch(
            executable_path=require_binary("chromium"), args=CHROMIUM_FLAGS
        )

        async def open_session(api_key, path="/"):
            page = await browser.new_page(base_url=console_url)
            page.on("dialog", lambda dialog: violations.append(dialog.message))
            page.on("console", record_policy_violation)
            page.on("request", record_external_request)
            await page.goto(path)
            await page.get_by_label("API key").fill(api_key)
            await click_button(page, "Sign in")
            return page

        yield open_session
        await browser.close()
    assert not violations


async def click_button(page, name):
    async with page.expect_navigation():
        await page.get_by_role("button", name=name, exact=True).first.click()


async def read_main_text(page):
    """Return the text of the `main` element, asserting that `MARKUP` created no element."""
    assert await page.locator("main img, script").count() == 0
    return await page.inner_text("main")


async def test_operator_pages_explain_decisions_and_escape_markup(stack, upstream, open_session):
    headers = {"Skillway-Subject": MARKUP}
    await stack.route(f"where is my parcel {MARKUP}", conversation_id=MARKUP, headers=headers)
    await stack.call("parcel.track", {MARKUP: 1}, conversation_id=MARKUP, headers=headers)
    page = await open_session(ADMIN_KEY, "/conversations")
    await page.locator("main td a").click()
    await page.locator("summary").first.click()
    page_text = await read_main_text(page)
    assert MARKUP in page_text
    assert re.search(
        r"(?s)Hard rules.*Recall.*Policy.*has the highest score.*INVALID_PARAMETER", page_text
    )
    await page.get_by_label("The expected skill").fill("weather.get")
    await click_button(page, "Add a regression case")
    assert "weather.get has a regression case" in await read_main_text(page)
    assert (await stack.admin.send(GetStatusRequest())).cases == 1

    for path in ("/", "/skills/parcel.track", "/decisions", f"/skills/{MARKUP.replace('/', '')}"):
        await page.goto(path)
        assert MARKUP[:30] in await read_main_text(page)

    await page.goto("/playground")
    await page.get_by_label("Sentence").fill("will it rain")
    request_count = len(upstream.requests)
    await click_button(page, "Route")
    page_text = await read_main_text(page)
    assert re.search(r"(?s)No emergency.*weather\.get.*Policy\s+call weather\.get", page_text)
    assert len(upstream.requests) == request_count

    await stack.publish(
        upstream.make_manifest("weather.get", version="1.1.0"), activate=False, canary_percent=20
    )
    await page.goto("/rollouts")
    page_text = await read_main_text(page)
    assert re.search(r"(?s)1\.0\.0\s+active\s+80%.*1\.1\.0\s+active\s+20%.*current", page_text)

    await page.goto("/emergency")
    await page.get_by_label("handoff").check()
    await click_button(page, "Switch all routers")
    assert await page.inner_text("#mode") == "handoff"
    assert (await stack.route("will it rain")).body["outcome"] == "handoff"
    await click_button(page, "Sign out")
    await page.goto("/")
    assert "/sign-in" in page.url


async def test_viewer_requests_access_and_owner_grants_and_revokes_access(stack, open_session):
    bot_key = await stack.create_key("bot", "nothing")
    viewer_page = await open_session(await stack.create_key("team", roles=["viewer"]))
    await viewer_page.get_by_label("Search").fill("is it going to rain")
    await click_button(viewer_page, "Search")
    await viewer_page.locator("main td a").first.click()
    assert "sky-team" in await read_main_text(viewer_page)
    await viewer_page.get_by_label("The name of the key").fill("bot")
    await viewer_page.get_by_label("Reason").fill(MARKUP)
    await click_button(viewer_page, "Send request")
    assert await viewer_page.get_by_role("button", name="Approve").count() == 0
    await viewer_page.goto("/decisions")
    assert "lacks the role auditor" in await read_main_text(viewer_page)

    owner_page = await open_session(await stack.create_key("sky-team", roles=["viewer"]), "/access")
    assert MARKUP in await read_main_text(owner_page)
    await click_button(owner_page, "Approve")
    assert (await stack.call("weather.get", key=bot_key)).status == 200
    await click_button(owner_page, "Revoke")
    assert (await stack.call("weather.get", key=bot_key)).status == 403

    await stack.admin.send(RevokeKeyRequest(name="team"))
    await viewer_page.goto("/")
    assert "Sign in again" in await read_main_text(viewer_page)


@pytest.fixture
async def http_session():
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
        yield session


async def fetch_csrf_token(http_session, console_url):
    async with http_session.get(f"{console_url}/sign-in") as response:
        return re.search(r'name="csrf" value="(.*?)"', await response.text())[1]


async def post_form(http_session, url, headers=None, **form):
    async with http_session.post(
        url, data=form, headers=headers, allow_redirects=False
    ) as response:
        return response


async def test_private_pages_redirect_to_sign_in_with_csp_header(http_session, console_url):
    csrf_token = await fetch_csrf_token(http_session, console_url)
    private_pages = [page for page in service.PAGES if not page.is_public]
    for page in private_pages:
        url = console_url + page.path.replace("{name}", "weather.get")
        async with http_session.request(page.method, url, data={"csrf": csrf_token}) as response:
            assert response.url.path == "/sign-in"
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")


async def test_form_requires_csrf_token_and_same_origin(stack, http_session, console_url):
    sign_in_url = f"{console_url}/sign-in"
    anonymous_token = await fetch_csrf_token(http_session, console_url)
    assert (await post_form(http_session, sign_in_url, api_key=ADMIN_KEY)).status == 403
    response = await post_form(
        http_session,
        sign_in_url,
        api_key=ADMIN_KEY,
        csrf=anonymous_token,
        next="//elsewhere.example",
    )
    assert response.headers["Location"] == "/"
    assert "HttpOnly" in response.headers["Set-Cookie"]
    session_token = await fetch_csrf_token(http_session, console_url)
    async with http_session.get(console_url) as response:
        assert response.status == 200
        # If pages set the cookie, a slow response could restore the session after a sign-out.
        assert "Set-Cookie" not in response.headers
    for headers, csrf_token in (
        ({}, ""),
        ({}, anonymous_token),
        ({"Sec-Fetch-Site": "same-site"}, session_token),
        ({"Origin": "http://127.0.0.1:1"}, session_token),
    ):
        response = await post_form(
            http_session, f"{console_url}/emergency", headers, mode="handoff", csrf=csrf_token
        )
        assert response.status == 403
    assert (await stack.admin.send(GetStatusRequest())).emergency == "off"

    # A second replica behind the same address accepts the session cookie.
    replica_url = await start_console(stack)
    headers = {"Host": console_url.removeprefix("http://")}
    response = await post_form(
        http_session, f"{replica_url}/emergency", headers, mode="handoff", csrf=session_token
    )
    assert response.status == 303
    assert (await stack.admin.send(GetStatusRequest())).emergency == "handoff"


async def test_caller_key_cannot_sign_in_and_viewer_cannot_set_emergency_mode(
    stack, http_session, console_url
):
    async def submit_api_key(api_key):
        csrf_token = await fetch_csrf_token(http_session, console_url)
        return await post_form(
            http_session, f"{console_url}/sign-in", api_key=api_key, csrf=csrf_token
        )

    assert (await submit_api_key("guess")).status == 401
    assert (await submit_api_key("键")).status == 401
    assert (await submit_api_key(await stack.create_key("agent", "*"))).status == 403
    assert (await submit_api_key(await stack.create_key("team", roles=["viewer"]))).status == 303
    csrf_token = await fetch_csrf_token(http_session, console_url)
    response = await post_form(
        http_session, f"{console_url}/emergency", mode="handoff", csrf=csrf_token
    )
    assert response.status == 403
