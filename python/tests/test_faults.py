"""Episodes outlive connections, workers and coordinators, and what cannot be outlived is named."""

import select
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import gymnasium
import numpy as np
import pytest
from harness import BINARY, Site, evaluated, until

import phasemill
from phasemill import PhasemillEnv, RunClosedError, UnavailableError

PASSES = ["mem2reg", "instcombine", "reg2mem", "sroa", "gvn"]


class Relay:
    """Stands between a client and Postgres, one connection at a time, and can lose the next answer."""

    def __init__(self, url):
        self._parts, self.lose, self.connections = urlsplit(url), False, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        user = self._parts.netloc.rpartition("@")[0]
        self.url = self._parts._replace(netloc=f"{user}@127.0.0.1:{self.listener.getsockname()[1]}").geturl()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                self.connections += 1
                with client, socket.create_connection((self._parts.hostname, self._parts.port)) as server:
                    self._relay(client, server)

    def _relay(self, client, server):
        asked = False
        while True:
            for source in select.select([client, server], [], [])[0]:
                data = source.recv(1 << 16)
                if not data or (asked and source is server):
                    self.lose = False
                    return
                asked |= self.lose and source is client
                (server if source is client else client).sendall(data)

    def close(self):
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@contextmanager
def relay_to(url):
    relay = Relay(url)
    try:
        yield relay
    finally:
        relay.close()


@pytest.fixture(scope="module")
def run(local, programs):
    return phasemill.create_run(programs, "faults", reward="ir-count", length=len(PASSES), url=local.url)


def test_a_call_whose_answer_is_lost_is_made_once(local, run):
    with relay_to(local.url) as relay:
        env = PhasemillEnv(run=run, url=relay.url, patience=30)
        for call in env.reset, lambda: env.step("mem2reg"), env.fork:
            # The first prepares the statement, so that the answer which is lost comes after a commit.
            call()
            relay.lose = True
            call()
        assert relay.connections == 4
        assert env.step("instcombine")[4]["step"] == 3
        assert [row["action"] for row in local.steps(env.episode)] == ["mem2reg", "mem2reg", "instcombine"]
        query = (
            "SELECT id FROM agent.episodes WHERE client = (SELECT client FROM agent.episodes WHERE id = %s)"
        )
        assert len(local.sql(query, env.episode)) == 4


def test_a_step_that_a_crash_of_postgres_loses_is_sent_again(local, run):
    env = PhasemillEnv(run=run, url=f"{local.url}?application_name=forgotten")
    env.reset()
    # With no job for the step, it stays unanswered until it has been undone as a crash would undo it.
    local.sql("""CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                 CREATE TRIGGER no_job BEFORE INSERT ON store.job FOR EACH ROW EXECUTE FUNCTION nothing()""")
    rewards = []
    stepping = threading.Thread(target=lambda: rewards.append(env.step("mem2reg")[1]), daemon=True)
    stepping.start()
    undo = """WITH e AS (UPDATE store.agent_episode SET submitted = 0, actions = '{}', probabilities = '{}'
                         WHERE id = %s AND submitted = 1 RETURNING client)
              DELETE FROM store.agent_call c USING e WHERE c.client = e.client RETURNING key"""
    until(lambda: local.sql(undo, env.episode))
    local.sql("DROP FUNCTION nothing CASCADE")
    local.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'forgotten'")
    stepping.join(60)
    assert rewards == [local.steps(env.episode)[0]["reward"]]


def test_results_that_came_while_the_connection_was_down_are_fetched(local, run):
    envs = gymnasium.make_vec("Phasemill-v0", 3, run=run, url=f"{local.url}?application_name=doomed")
    envs.reset()
    envs.send([4, 4, 4])
    ending = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'doomed'"
    assert local.sql(ending) == [{"pg_terminate_backend": True}]
    assert envs.receive()[1].tolist() == [local.steps(episode)[0]["reward"] for episode in envs.episodes]


def test_the_connection_closes_with_the_last_fork(local, run):
    env = PhasemillEnv(run=run, url=f"{local.url}?application_name=shared")
    env.reset()
    twin = env.fork()
    env.close()
    assert twin.step("mem2reg")[1] > 0
    twin.close()
    until(lambda: not local.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'shared'"))


def test_a_database_that_stays_away_is_an_error_without_the_password(local, run):
    with relay_to(local.url) as relay:
        env = PhasemillEnv(run=run, url=relay.url, patience=0.2)
        relay.close()
        relay.lose = True
        with pytest.raises(UnavailableError, match=r"no answer from Postgres for 0\.2 s") as gone:
            env.reset()
    password = urlsplit(local.url).password
    with pytest.raises(UnavailableError, match="cannot connect to Postgres") as refused:
        PhasemillEnv(run=run, url=urlsplit(local.url)._replace(path="absent").geturl())
    with pytest.raises(ValueError, match="URL") as malformed:
        PhasemillEnv(run=run, url=local.url.replace("://", ":/"))
    assert not any(password in str(error.value) for error in (gone, refused, malformed))


def test_episodes_carry_on_across_a_killed_worker_and_a_restarted_coordinator(tmp_path, programs):
    with Site.up(tmp_path) as servers, ExitStack() as stack:
        site = servers.unserved("cluster")
        commands = {"worker": ["worker", "--workers=1"], "coordinator": ["coordinator"]}
        parts = {part: stack.enter_context(site.serving(*command)) for part, command in commands.items()}
        envs = gymnasium.make_vec("Phasemill-v0", 3, programs=programs, url=site.url, reward="executed")
        envs.reset(options={"program": envs.programs})
        for action, victim in zip(PASSES, [None, "worker", None, "coordinator", None], strict=True):
            if victim:
                parts[victim].kill()
                parts[victim].wait()
                # This spares the wait for its lease to run out.
                site.sql("UPDATE store.process SET alive_until = now() WHERE role = %s", victim)
            envs.send(np.full(3, envs.actions.index(action)))
            if victim:
                parts[victim] = stack.enter_context(site.serving(*commands[victim]))
            *_, infos = envs.receive()
        for program, episode, cost in zip(envs.programs, envs.episodes, infos["cost"], strict=True):
            assert [row["action"] for row in site.steps(episode)] == PASSES
            assert cost == evaluated(programs / f"{program}.c", PASSES, "executed")["executed"]


def test_a_cluster_without_workers_and_a_run_closed_meanwhile_are_named(local, programs):
    site = local.unserved("idle")
    env = PhasemillEnv(programs=programs / "gcd.c", reward="ir-count", url=site.url, patience=0)
    with pytest.raises(UnavailableError, match=r"no worker.*start `phasemill worker`"):
        env.reset()

    envs = gymnasium.make_vec("Phasemill-v0", run=env.run, url=site.url, patience=0)
    with pytest.raises(UnavailableError):
        envs.reset()
    envs.send([0])
    site.sql("UPDATE store.run SET status = 'parked', error = 'libz is missing'")
    for call in envs.receive, lambda: PhasemillEnv(run=env.run, url=site.url):
        with pytest.raises(RunClosedError, match=r"parked.*libz is missing.*phasemill resume"):
            call()


def test_a_cancelled_run_is_named_and_not_shared_again(local, programs):
    options = {"programs": programs / "gcd.c", "reward": "ir-count", "length": 7, "url": local.url}
    env = PhasemillEnv(**options)
    env.reset()
    local.run("cancel", env.run)
    for call in lambda: env.step(0), env.reset, lambda: PhasemillEnv(run=env.run, url=local.url):
        with pytest.raises(RunClosedError, match="cancelled"):
            call()
    assert PhasemillEnv(**options).reset()[1]["status"] == "ok"


def test_an_existing_run_needs_only_the_agent_role_and_no_binary(local, programs, run, monkeypatch):
    monkeypatch.setenv("PHASEMILL_BINARY", "/nonexistent/phasemill")
    with pytest.raises(UnavailableError, match=r"cannot find the program.*PHASEMILL_BINARY"):
        PhasemillEnv(programs=programs, url=local.url)

    parts = urlsplit(local.url)
    local.sql(f"CREATE ROLE learner LOGIN PASSWORD 'learner' IN ROLE {parts.path[1:]}_agent")
    url = parts._replace(netloc=f"learner:learner@{parts.hostname}:{parts.port}").geturl()
    with (
        monkeypatch.context() as with_binary,
        pytest.raises(phasemill.PhasemillError, match="may not create runs"),
    ):
        with_binary.setenv("PHASEMILL_BINARY", str(BINARY))
        PhasemillEnv(programs=programs, url=url)
    env = PhasemillEnv(run=run, url=url, programs=["sieve"])
    assert env.reset()[1]["program"] == "sieve"
    (score,) = phasemill.evaluate("sieve", ["mem2reg"], run=run, url=url)
    assert env.fork().step("mem2reg")[1] == score.reward > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "text-size"}, "has reward='ir-count', not 'text-size'"),
        ({"finish": "default<O3>"}, "has finish=''"),
        ({"observe": "instcount"}, "does not observe instcount"),
        ({"action_mask": True}, "does not observe probe"),
        ({"programs": "gcd.c"}, "no program `gcd.c`"),
    ],
)
def test_settings_that_an_existing_run_lacks_are_refused(local, run, options, message):
    with pytest.raises(ValueError, match=message):
        PhasemillEnv(run=run, url=local.url, **options)
