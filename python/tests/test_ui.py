"""The pages of `phasemill ui` in headless Chromium. Their figures are checked against the SQL views."""

import base64
import http.client
import math
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode, urlsplit

import pytest
from harness import BINARY, DATABASE_URL, ENVIRONMENT, Site, evaluated, until
from selenium import webdriver

TOKEN = "a-token-of-the-test"
NASTY = "../<img src=x onerror=alert(1)>&run=\"é' #?"
MARKUP = '<b>bold</b><script>document.title = "run"</script>'
QUIET = (
    "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
)


@contextmanager
def served(site, **settings):
    command = [BINARY, "ui", "--listen=127.0.0.1:0"]
    environment = ENVIRONMENT | site.settings | settings
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as ui:
        try:
            yield ui.stdout.readline().strip().rstrip("/")
        finally:
            ui.terminate()
    assert ui.returncode == 0


@pytest.fixture(scope="module")
def site(programs, tmp_path_factory):
    with Site.up(tmp_path_factory.mktemp("home"), "--local") as site:
        site.run("run", programs, "--name=first", "--episodes=60", "--without=gvn-sink")
        yield site


@pytest.fixture(scope="module")
def address(site):
    """The pages are served under a login that has only the reader's role."""
    url = urlsplit(site.url)
    site.sql(f"CREATE ROLE visitor LOGIN PASSWORD 'secret' IN ROLE {url.path[1:]}_reader")
    login = url._replace(netloc=f"visitor:secret@{url.hostname}:{url.port}").geturl()
    with served(site, **{DATABASE_URL: login}) as address:
        yield address


@pytest.fixture(scope="module")
def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert binary and driver, "these tests need the Debian packages chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in [
        "--headless",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--no-proxy-server",
        *QUIET.split(),
    ]:
        options.add_argument(flag)
    options.add_argument("--window-size=1300,1000")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


class Browser:
    """Each look at a page is one script, since a live page can be replaced between two."""

    def __init__(self, chromium, address):
        self.chromium, self.address = chromium, address

    def each(self, selector, expression="it.textContent"):
        script = f"return Array.from(document.querySelectorAll(arguments[0]), it => {expression})"
        return self.chromium.execute_script(script, selector)

    def go(self, url):
        self.chromium.get(url)
        until(lambda: not self.each(".waiting"))

    def open(self, path, **query):
        self.go(f"{self.address}{path}?{urlencode(query)}")

    def follow(self, text, within="main"):
        links = dict(reversed(self.each(f"{within} a[href]", "[it.textContent, it.href]")))
        self.go(links[text])

    def text(self, selector="main"):
        (text,) = self.each(selector)
        return text

    def rows(self, card):
        return self.each(f"#{card} tbody tr", "Array.from(it.cells, cell => cell.textContent.trim())")

    def tiles(self):
        return dict(self.each(".tile", "Array.from(it.children, part => part.textContent)"))


@pytest.fixture
def browser(chromium, address):
    yield Browser(chromium, address)
    chromium.get("about:blank")
    # A breach of the content policy, a missing file or a script's error would be here.
    assert chromium.get_log("browser") == []


def number(text):
    return float(text.replace(",", "").replace("\N{MINUS SIGN}", "-").rstrip("%"))


def get(address, path="/", **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request(
        "GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )
    answer = connection.getresponse()
    return answer.status, answer.read(), answer.headers


def reproduce(browser, site, folder):
    """Runs the page's commands, and returns the fields that they print."""
    environment = ENVIRONMENT | site.settings | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
    command = ["sh", "-ec", browser.text("#reproduce .command")]
    printed = subprocess.check_output(command, env=environment, cwd=folder, text=True)
    return dict(line.split(": ", 1) for line in printed.splitlines())


def test_a_runs_page_agrees_with_the_views(browser, site):
    browser.open("/")
    browser.follow("first")
    assert "sample" not in browser.text()
    programs = site.sql("SELECT * FROM run_programs WHERE run = 'first' ORDER BY program")
    for shown, row in zip(browser.rows("programs"), programs, strict=True):
        assert shown[:3] == [row["program"], f"{row['start_cost']:,}", f"{row['best_cost']:,}"]
        gains = [100 * (row["best_cost"] / row[cost] - 1) for cost in ["start_cost", "o3_cost", "oz_cost"]]
        assert [number(cell) for cell in shown[3:6]] == pytest.approx(gains, abs=0.051)
        assert shown[6].split() == row["best_actions"]

    mean = 100 * math.prod(row["best_cost"] / row["start_cost"] for row in programs) ** (1 / 3)
    assert number(browser.tiles()["Best vs start"]) == pytest.approx(mean - 100, abs=0.051)
    for chart in "over-time", "over-episodes":
        assert number(browser.text(f"#{chart} .strong title").split()[-1]) == pytest.approx(mean, abs=0.051)
        assert browser.each(f"#{chart} .faint title") != []

    for chart, view, worse in (
        ("rewards", "steps", "reward < 0"),
        ("returns", "episodes", "final_cost > start_cost"),
    ):
        (row,) = site.sql(
            f"""SELECT count(*) AS all, count(*) FILTER (WHERE {worse}) AS worse
                FROM {view} WHERE run = 'first' AND status = 'ok'"""
        )
        for bars, expected in ("rect", row["all"]), ("rect.worse", row["worse"]):
            assert sum(number(bar.split()[0]) for bar in browser.each(f"#{chart} {bars}")) == expected

    cells = browser.each(".heat td[title]", "[it.parentNode.firstChild.textContent, it.title, it.className]")
    effects = site.sql(
        """SELECT program, action, avg(reward), count(*) FROM steps
           WHERE run = 'first' AND status = 'ok' GROUP BY 1, 2"""
    )
    effects = {(row["program"], row["action"]): row for row in effects}
    assert len(cells) == len(effects)
    for program, title, shade in cells:
        action, mean, steps = re.fullmatch(r"(.*): (\S+) over (\S+) steps?", title).groups()
        row = effects[program, action]
        assert float(mean) == pytest.approx(row["avg"], rel=0.01, abs=1e-6) and int(steps) == row["count"]
        assert abs(row["avg"]) < 1e-9 or (shade.startswith("loss") == (row["avg"] < 0) and shade != "gain0")


def test_an_episode_shows_each_step_and_its_command_gives_its_state(browser, site, programs, tmp_path):
    (best,) = site.sql("SELECT best_cost FROM run_programs WHERE run = 'first' AND program = 'collatz'")
    browser.open("/run", run="first")
    browser.follow(f"{best['best_cost']:,}")
    episode = int(browser.text("h1").split()[1])
    steps = site.sql(
        "SELECT * FROM steps WHERE run = 'first' AND program = 'collatz' AND episode = %s ORDER BY step",
        episode,
    )
    assert min(step["cost_after"] for step in steps) == best["best_cost"]
    assert [row[1:3] for row in browser.rows("steps")[1:]] == [
        [s["action"], f"{s['cost_after']:,}"] for s in steps
    ]
    heights = browser.each("#curve circle", "it.cy.baseVal.value")[1:]
    assert heights[[step["cost_after"] for step in steps].index(best["best_cost"])] == max(heights)
    printed = reproduce(browser, site, tmp_path)
    assert [printed["state"], int(printed["est_cycles"])] == [
        steps[-1]["state_after"],
        steps[-1]["cost_after"],
    ]
    download = "/start.bc?run=first&program=collatz"
    (tmp_path / "fetched.bc").write_bytes(get(browser.address, download)[1])
    assert evaluated(tmp_path / "fetched.bc", [], "ir-count")["state"] == steps[0]["state_before"]

    # The page opens at the step that gained the most.
    step = max(steps, key=lambda step: step["reward"])
    assert browser.text("#step h2") == f"Step {step['step']}: {step['action']}"
    before, after = (site.run("show", step[state]) for state in ["state_before", "state_after"])
    removed, added = browser.each(".diff del"), browser.each(".diff ins")
    assert removed and all(line.rstrip() in before for line in removed)
    assert all(line.rstrip() in after for line in added)
    assert len(removed) - len(added) == before.count("\n") - after.count("\n")

    browser.follow("Hot functions")
    actions = [earlier["action"] for earlier in steps[: step["step"]]]
    cycles = evaluated(programs / "collatz.c", actions, "function-cycles")["function_cycles"]
    shown = [(row[0], number(row[2])) for row in browser.rows("step") if row[2] != "\N{EN DASH}"]
    assert shown == sorted(cycles.items(), key=lambda function: -function[1])

    browser.follow("IR")
    browser.follow("start", within="#steps")
    assert "define" in browser.text(".diff") and not browser.each(".diff ins")
    idle = next(step for step in steps if not step["changed"])
    browser.open("/episode", run="first", program="collatz", episode=episode, step=idle["step"])
    assert "changed nothing" in browser.text("#step")

    browser.follow("collatz")
    browser.follow("Next page")
    assert [row[0] for row in browser.rows("episodes")] == [f"Episode {n}" for n in range(50, 60)]


def test_a_steps_c_diff_is_that_of_the_command(browser, site, programs, tmp_path):
    (tmp_path / "list").write_text("mem2reg,instcombine\n")
    site.run("run", programs / "gcd.c", "--name=two", "--policy=list", f"--sequences={tmp_path / 'list'}")
    browser.open("/episode", run="two", program="gcd", episode=0, step=2)
    browser.follow("C")
    printed = site.run("diff", "two", "gcd", "0", "2").splitlines(keepends=True)[2:]
    for mark, tag in ("-", "del"), ("+", "ins"):
        assert browser.each(f".diff {tag}") == [line[1:] for line in printed if line[0] == mark] != []


def test_the_list_follows_a_run_without_being_reloaded(browser, site, programs):
    def shown():
        return next((row for row in browser.rows("runs") if row[0].startswith("live")), [""] * 9)

    browser.open("/")
    browser.chromium.execute_script("window.untouched = true")
    site.run(
        "run", programs / "gcd.c", "--name=live", "--episodes=1000000000", "--reward=ir-count", "--detach"
    )
    try:
        row = until(lambda: (row := shown())[1] == "running" and row[3] != "0" and "core" in row[6] and row)
    finally:
        site.run("cancel", "live")
    assert re.fullmatch(r"[\d.]+[kM]?", row[4]) and re.fullmatch(r"[\d.,]+ (min|h|days)", row[5])
    assert row[6].startswith("1 (") and 50 < number(row[7]) < 100
    (run,) = site.sql("SELECT steps_done FROM runs WHERE name = 'live'")
    row = until(lambda: (row := shown())[1] == "cancelled" and row)
    assert number(row[3]) == run["steps_done"]
    assert browser.chromium.execute_script("return window.untouched")
    site.run("delete", "live")


def test_the_share_reused_counts_repeated_states_and_episodes_taken_over(browser, site, programs):
    def reused(name, *options):
        site.run("run", programs / "gcd.c", f"--name={name}", "--episodes=3", "--reward=ir-count", *options)
        browser.open("/run", run=name)
        return number(browser.tiles()["Reused"])

    once = reused("once")
    (row,) = site.sql("SELECT count(*) - 1 AS new FROM states WHERE run = 'once'")
    assert once == pytest.approx(100 * (1 - row["new"] / 27), abs=0.051)
    assert [reused("twice"), reused("afresh", "--no-reuse")] == [100, 0]


def test_names_code_and_failures_are_shown_as_text(browser, site, tmp_path):
    text = MARKUP.replace('"', "'")
    source = f'@s = constant [{len(text)} x i8] c"{text}"\ndefine void @"{text}"() {{ ret void }}'
    name = NASTY.removeprefix("../")
    (tmp_path / f"{name}.ll").write_text(source)
    (tmp_path / "list").write_text("dce,trigger-verifier-error\n")
    options = ["--reward=ir-count", "--policy=list", f"--sequences={tmp_path / 'list'}"]
    site.run("run", tmp_path / f"{name}.ll", f"--name={NASTY}", *options)
    browser.open("/")
    pages = [
        (NASTY, NASTY),
        (name, name),
        ("Episode 0", name),
        ("start", text),
        ("Findings", name),
    ]
    for link, expected in pages:
        browser.follow(link, within="body")
        assert expected in browser.text()
        assert not browser.each("main img, main b, main script") and browser.chromium.title != "run"
    site.run("delete", NASTY)


def test_a_finding_leads_to_its_step_and_its_command_fails_alike(browser, site, programs, tmp_path):
    (tmp_path / "list").write_text("early-cse,dce,mem2reg\nmem2reg\nearly-cse\n")
    options = ["--name=fickle", "--policy=list", f"--sequences={tmp_path / 'list'}"]
    site.run("run", programs.parent / "fickle.c", *options)
    (row,) = site.sql("SELECT * FROM findings WHERE program = 'fickle'")
    browser.open("/findings")
    assert ["wrong_output", row["signature"], "2", "1", "fickle: mem2reg"] in browser.rows("findings")
    browser.follow(row["signature"])
    assert browser.text("#reduce .command").split()[-1] in site.run("findings")
    assert reproduce(browser, site, tmp_path)["status"] == "wrong_output"
    browser.follow("Episode 1")
    assert any("alloca" in line for line in browser.each(".diff del"))
    browser.follow("Hot functions")
    assert "wrong_output" in browser.text("#step .problem")


def test_a_tuning_shows_its_winners(browser, site, tmp_path):
    site.run("tune", "builtin/lz77-codec", "--name=tuned", "--reward=ir-count", "--budget=120evals")
    (best,) = site.sql("SELECT * FROM best WHERE run = 'tuned'")
    browser.open("/run", run="tuned")
    assert browser.rows("programs")[0][1:3] == [str(best["baseline_cost"]), str(best["best_cost"])]
    browser.follow(str(best["best_cost"]))
    names = ["only(...)" if name.startswith("repeat(1,only(") else name for name in best["passes"]]
    assert "only(...)" in names and [row[1] for row in browser.rows("steps")[1:]] == names
    assert browser.each(".diff") or "is the same" in browser.text("#step")
    (tmp_path / "start.bc").write_bytes(get(browser.address, "/start.bc?run=tuned&program=lz77-codec")[1])
    assert reproduce(browser, site, tmp_path)["state"] == best["state_after"]


def test_an_imported_run_and_an_agents_lead_to_their_best_episodes(browser, site, programs, tmp_path):
    site.run("export", "first", "--programs", "-o", tmp_path)
    site.run("import", tmp_path, "--name=copy")
    site.run("run", programs, "--name=play", "--policy=agent", "--reward=ir-count")
    for action in "dce", "mem2reg", "sink":
        site.sql("SELECT agent.submit('me', agent.open('me', 'play', 'gcd'), 1, %s)", action)
    site.sql("SELECT agent.open('me', 'play', 'gcd')")
    until(lambda: len(site.sql("SELECT * FROM agent.poll('me', 0)")) == 7)
    for run, untimed in ("copy", True), ("play", False):
        (best,) = site.sql("SELECT best_cost FROM run_programs WHERE run = %s AND program = 'gcd'", run)
        browser.open("/run", run=run)
        assert ("was imported" in browser.text("#over-time")) == untimed
        browser.follow(f"{best['best_cost']:,}")
        assert f"{best['best_cost']:,}" in [row[2] for row in browser.rows("steps")]
    browser.open("/episode", run="play", program="gcd", episode=3)
    assert [row[1] for row in browser.rows("steps")] == ["start"]
    site.run("cancel", "play")


def test_a_large_run_is_sampled_throughout_and_says_so(browser, site, programs):
    site.run("run", programs / "gcd.c", "--name=large", "--episodes=1", "--length=1", "--reward=ir-count")
    # The earlier half of these episodes gain, and the later half lose.
    site.sql(
        """INSERT INTO store.episode (run, position, episode, actions, states, costs)
           SELECT run, position, n, actions, states, ARRAY[start_cost + n / 32000 * 10 - 5]
           FROM store.episode JOIN store.run_program USING (run, position), generate_series(1, 63999) AS n
           WHERE run = (SELECT key FROM store.run WHERE name = 'large')"""
    )
    browser.open("/run", run="large")
    for card in "over-episodes", "rewards", "returns", "effects":
        assert "From a sample" in browser.text(f"#{card} .note")
    better, worse = (
        sum(number(bar.split()[0]) for bar in browser.each(f"#rewards .{side}"))
        for side in ["better", "worse"]
    )
    assert better + worse < 32000 and better == pytest.approx(worse, rel=0.01)

    site.sql(
        """UPDATE store.episode SET failure = 'pass_crash', detail = 'made up', states = '{}', costs = '{}'
           WHERE run = (SELECT key FROM store.run WHERE name = 'large');
           UPDATE store.run SET failures = 64000 WHERE name = 'large'"""
    )
    browser.open("/findings")
    assert "From a sample" in browser.text() and 5000 < number(browser.rows("findings")[0][2]) <= 10000
    assert site.sql("SELECT count FROM findings WHERE signature LIKE '%made up'") == [{"count": 64000}]
    site.run("delete", "large")


def test_what_does_not_exist_is_named_and_nothing_can_be_written(address):
    for path, status, words in [
        ("/run?run=none%00", 404, "no run called"),
        ("/program?run=first&program=g", 404, "no program called"),
        ("/episode?run=first&program=gcd&episode=60", 404, "no such episode"),
        ("/episode?run=first&program=gcd&episode=0&step=10", 404, "no step 10"),
        ("/episode?run=first&program=gcd&episode=x", 400, "episode"),
        ("/finding?id=0", 404, "no finding"),
        ("/elsewhere", 404, "no such page"),
    ]:
        answer = get(address, path)
        assert answer[0] == status and words in answer[1].decode(), path
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request("POST", "/run?run=first")
    assert connection.getresponse().status == 405


def test_without_a_token_only_this_machines_own_pages_may_ask(address):
    status, _, headers = get(address, Host="localhost:1")
    assert status == 200 and headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert get(address, Host="rebound.example")[0] == 403
    assert get(address, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="image")[0] == 403
    assert get(address, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200


def test_with_a_token_every_page_needs_it(browser, site):
    def basic(login):
        return "Basic " + base64.b64encode(login.encode()).decode()

    with served(site, PHASEMILL_UI_TOKEN=TOKEN) as address:
        for path in "/", "/run?run=first", "/start.bc?run=first&program=gcd", "/elsewhere":
            for wrong in "", "Bearer ", f"Bearer {TOKEN}x", basic(f"{TOKEN}:"), basic(f"ada:{TOKEN[:-1]}"):
                assert get(address, path, Authorization=wrong)[0] == 401
        assert get(address, Authorization=f"Bearer {TOKEN}", Host="mill.example")[0] == 200
        assert get(address, "/healthz")[:2] == (200, b"ok\n")

        browser.go(address.replace("//", f"//ada:{TOKEN}@"))
        browser.follow("first")
        assert browser.text("h1").startswith("first")
        browser.go("about:blank")

    command = [BINARY, "ui", "--listen=127.0.0.1:0"]
    environment = ENVIRONMENT | site.settings | {"PHASEMILL_UI_TOKEN": "short"}
    refused = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert refused.returncode == 1 and "at least 16 characters" in refused.stderr
