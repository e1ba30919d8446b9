"""Real servers, small programs, and the oracles: SQL's views and `phasemill eval`."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psycopg
from psycopg.rows import dict_row

BINARY = Path(os.environ["PHASEMILL_BINARY"]).absolute()
DATABASE_URL, AMQP_URL = "PHASEMILL_DATABASE_URL", "PHASEMILL_AMQP_URL"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PHASEMILL_")}

SOURCES = {
    "in/collatz.c": """
        static int next(int x) { return x % 2 ? 3 * x + 1 : x / 2; }
        __attribute__((noinline)) int rare(int x) { return x + 1; }
        int main(void) {
            int steps = 0;
            for (int i = 1; i < 40; i++) for (int x = i; x != 1; x = next(x)) steps++;
            printf("%d\\n", rare(steps));
        }""",
    "in/gcd.c": """
        static int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }
        int main(void) {
            int sum = 0;
            for (int i = 1; i < 200; i++) sum += gcd(i * 7, 360) + i * 0;
            printf("%d\\n", sum);
        }""",
    "in/sieve.c": """
        int main(void) {
            char composite[300] = {0};
            int count = 0;
            for (int i = 2; i < 300; i++)
                if (!composite[i]) { count++; for (int j = i * i; j < 300; j += i) composite[j] = 1; }
            printf("%d\\n", count);
        }""",
    # It prints something else once mem2reg has made `known` a constant. early-cse gains, and is safe.
    "fickle.c": """
        int main(int count, char **words) {
            int known = 1, sum = count * count + count * count;
            if (count > 5) return 1;
            printf("%d %d\\n", sum, __builtin_constant_p(known));
        }""",
}


def write_programs(folder):
    (folder / "in").mkdir()
    for name, source in SOURCES.items():
        (folder / name).write_text(f"#include <stdio.h>\n{source}\n")
    return folder / "in"


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def evaluated(program, passes, observe, *options):
    command = [BINARY, "eval", program, f"--passes={','.join(passes)}", f"--observe={observe}", "--json"]
    return json.loads(subprocess.check_output([*command, *options], env=ENVIRONMENT))


class Site:
    def __init__(self, settings):
        self.settings, self.url = settings, settings[DATABASE_URL]

    @classmethod
    @contextmanager
    def up(cls, home, *options):
        environment = {**ENVIRONMENT, "PHASEMILL_HOME": str(home)}
        command = [BINARY, "up", "--workers=2", *options]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as up:
            try:
                lines = [up.stdout.readline() for _ in range(1 if "--local" in options else 2)]
                yield cls(dict(line.strip().removeprefix("export ").split("=", 1) for line in lines))
            finally:
                up.terminate()

    def unserved(self, database):
        """A new database on the same servers, with no coordinator or worker."""
        self.sql(f"CREATE DATABASE {database}")
        site = Site({**self.settings, DATABASE_URL: urlsplit(self.url)._replace(path=database).geturl()})
        site.run("migrate")
        return site

    def run(self, *arguments):
        return subprocess.check_output([BINARY, *arguments], env=ENVIRONMENT | self.settings, text=True)

    @contextmanager
    def serving(self, *arguments):
        with subprocess.Popen([BINARY, *arguments], env=ENVIRONMENT | self.settings) as process:
            try:
                yield process
            finally:
                process.kill()

    def sql(self, query, *values):
        with psycopg.connect(self.url, autocommit=True, row_factory=dict_row) as connection:
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description else []

    def steps(self, episode):
        """An agent's episode as the views for all runs show it, each step with its new state's columns."""
        return self.sql(
            """SELECT states.*, steps.* FROM agent.episodes e JOIN steps USING (run, program, episode)
               LEFT JOIN states ON (states.run, states.program, states.id) = (e.run, e.program, state_after)
               WHERE e.id = %s ORDER BY step""",
            int(episode),
        )

    def dense(self, profile):
        names = self.sql("SELECT name FROM features WHERE observation = 'profile' ORDER BY index")
        return np.array([profile.get(row["name"], 0) for row in names])
