"""Times each view, SQL function and Python call. It is a process, with the Python package's environment.

It takes a run, the size of a batch, a run for agents, the one program and a small one. It prints JSON.
"""

import json
import os
import sys
from functools import partial
from typing import Any

import numpy as np
import psycopg
from psycopg import sql

import phasemill

from ..programs import CFLAGS
from .times import Times

MOST_ROWS = 10_000
VIEWS = """SELECT table_schema, table_name, array_agg(column_name::text)
           FROM information_schema.columns JOIN information_schema.views USING (table_schema, table_name)
           WHERE table_schema IN ('public', 'agent') GROUP BY 1, 2 ORDER BY 1 DESC, 2"""
TUNING_VIEWS = ["evaluations", "best", "shared"]
PASSES = ["sroa", "instcombine", "gvn", "early-cse", "dce", "sccp", "dse", "adce", "bdce", "sink"]

Database = psycopg.Connection[tuple[Any, ...]]


def _rows(database: Database, query: sql.Composed | str) -> list[tuple[Any, ...]]:
    return database.execute(query.encode() if isinstance(query, str) else query).fetchall()


def _views(database: Database, run: str, times: Times) -> None:
    for schema, view, columns in _rows(database, VIEWS):
        kind, name = "run", view if schema == "public" else f"{schema}.{view}"
        query = sql.SQL("SELECT * FROM {}").format(sql.Identifier(schema, view))
        if view in TUNING_VIEWS:
            kind, query = "corpus", query + sql.SQL(" WHERE run = 'tuned'")
        elif schema == "agent":
            kind = "batch"
        elif "run" in columns:
            query += sql.SQL(" WHERE run = {}").format(run)
        # Python would take longer to convert the values than Postgres to make them.
        first = sql.SQL("SELECT count(found::text) FROM ({} LIMIT {}) AS found").format(query, MOST_ROWS)
        times.take(f"view `{name}`", kind, partial(_rows, database, first))

    query = sql.SQL("SELECT action, avg(reward) FROM steps WHERE run = {} GROUP BY 1").format(run)
    times.take("mean reward by action, over `steps`", "run", partial(_rows, database, query))


def _functions(database: Database, run: str, batch: int, times: Times) -> None:
    def call(kind: str, function: str, *arguments: object) -> list[tuple[Any, ...]]:
        values = sql.SQL(", ").join(["survey", *arguments])
        query = sql.SQL("SELECT * FROM {}({})").format(sql.Identifier("agent", function), values)
        return times.take(f"`agent.{function}`", kind, partial(_rows, database, query))

    def settle() -> None:
        while _rows(database, "SELECT 1 FROM agent.episodes WHERE answered IS DISTINCT FROM submitted"):
            list(database.notifies(timeout=0.5, stop_after=1))

    ((program,),) = _rows(database, sql.SQL("SELECT program FROM agent.programs WHERE run = {}").format(run))
    call("run", "listen")
    ((one,),) = call("run", "open", run, program)
    ((many,),) = call("batch", "open_many", run, [program] * batch)
    call("run", "submit", one, 1, "sroa")
    call("batch", "submit_many", many, [1] * batch, ["sroa"] * batch)
    settle()
    call("run", "fork", one, 1)
    call("batch", "poll", 0, batch)
    settle()


def _one_environment(program: str, times: Times) -> None:
    settings: Any = {"reward": "ir-count", "cflags": CFLAGS}
    run = times.take("`create_run`", "program", lambda: phasemill.create_run(program, "python", **settings))
    env = times.take("`PhasemillEnv`", "program", lambda: phasemill.PhasemillEnv(run=run))
    times.take("`reset`, first", "program", env.reset)
    times.take("`reset`", "program", env.reset)
    times.take("`step`", "program", lambda: env.step("sroa"))
    times.take("`observe`", "program", env.observe)
    times.take("`fork`", "program", env.fork).close()
    times.take("`close`", "program", env.close)

    env = phasemill.PhasemillEnv(programs=program, action_mask=True, render_mode="ansi", **settings)
    env.reset()
    times.take("`step`, with a mask and the IR", "program", lambda: env.step("sroa"))
    times.take("`action_masks`", "program", env.action_masks)
    times.take("`render`", "program", env.render)


def _batches(run: str, program: str, batch: int, times: Times) -> None:
    envs = times.take("`PhasemillVectorEnv`", "batch", lambda: phasemill.PhasemillVectorEnv(batch, run=run))
    actions = partial(np.random.default_rng(0).integers, len(envs.actions), size=batch)
    times.take("vector `reset`", "batch", envs.reset)
    times.take("vector `step`", "batch", lambda: envs.step(actions()))
    times.take("vector `send`", "batch", lambda: envs.send(actions()))
    times.take("vector `receive`", "batch", envs.receive)
    proposals = [[PASSES[int(digit)] for digit in f"{number:03}"] for number in range(batch)]
    times.take("`evaluate`", "batch", lambda: phasemill.evaluate(envs.programs[0], proposals, run=run))

    settings: Any = {"programs": program, "cflags": CFLAGS}
    shaped = phasemill.ShapedReward(phasemill.OptClangEnv(**settings))
    shaped.reset()
    times.take("`step` of `OptClangEnv`, with `ShapedReward`", "run", lambda: shaped.step(4))
    many = phasemill.OptClangVectorEnv(batch, **settings)
    many.reset()
    times.take("`step` of `OptClangVectorEnv`", "batch", lambda: many.step(actions()))


def main() -> None:
    run, batch, agents_run, program, small_program = sys.argv[1:]
    in_sql, in_python = Times(), Times()
    with psycopg.connect(os.environ["PHASEMILL_DATABASE_URL"], autocommit=True) as database:
        _functions(database, agents_run, int(batch), in_sql)
        _views(database, run, in_sql)
    _one_environment(program, in_python)
    _batches(agents_run, small_program, int(batch), in_python)
    print(json.dumps([in_sql, in_python]))


if __name__ == "__main__":
    main()
