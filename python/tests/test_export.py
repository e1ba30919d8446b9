"""Exports load in pyarrow, DuckDB, Hugging Face `datasets` and Minari, with the values that SQL shows.

Exports that have been tampered with are made here too, since that takes a Parquet writer other than our own.
"""

import csv
import io
import json
import math
import os
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

# Everything here is on the local disk.
os.environ["HF_HUB_OFFLINE"] = "1"

import datasets
import duckdb
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

BINARY = Path(os.environ["PHASEMILL_BINARY"]).absolute()
SPLITS = ["train", "validation", "test"]
TABLES = ["steps", "states", "episodes", "programs"]
LENGTH = 4
ACTIONS = ["mem2reg", "instcombine", "jump-threading", "gvn-sink", "dce"]
OBSERVE = "autophase,instcount,text-size,executed,profile,function-profile,function-cycles,probe,ir,guards"
SHARES = "--split=1,1,1"

SOURCE = """#include <stdio.h>
static int step(int x) {{ return x % {0} ? x * 3 + {0} : x / 2; }}
int main(void) {{
    int known = 1, sum = 0;
    for (int i = 0; i < 2{0}; i++) sum += step(i);
    if ({1} && __builtin_constant_p(known)) sum++;
    printf("%d\\n", sum);
    return 0;
}}
"""
# A reader that guesses would take the first of these for a null, a number and a formula.
NAMES = ["NA", "007", "=1+1", 'a "b", é', "p4", "p5", "p6", "p7", "fails"]


class Site:
    """A private database, which stays up between commands."""

    def __init__(self, folder):
        self.folder = folder
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PHASEMILL_")}
        self.environment = {**inherited, "PHASEMILL_HOME": str(folder / "home")}

    def run(self, *arguments, code=0):
        ended = subprocess.run(
            [BINARY, *arguments], env=self.environment, cwd=self.folder, capture_output=True, text=True
        )
        assert ended.returncode == code, ended.stderr
        return ended.stderr if code else ended.stdout

    def sql(self, query):
        text = self.run("sql", "--raw", f"SELECT to_json(found) FROM ({query}) AS found")
        return [json.loads(row) for (row,) in list(csv.reader(io.StringIO(text)))[1:]]

    def export(self, name, *options, run="all"):
        if not (self.folder / name).exists():
            self.run("export", run, "-o", name, *options)
        return self.folder / name


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("export"))
    (site.folder / "in").mkdir()
    for number, name in enumerate(NAMES, 2):
        (site.folder / "in" / f"{name}.c").write_text(SOURCE.format(number, int(name == "fails")))
    command = [BINARY, "up", "--local", "--workers=2"]
    with subprocess.Popen(command, env=site.environment, stdout=subprocess.PIPE) as up:
        try:
            assert up.stdout.readline()
            site.actions = [row["name"] for row in csv.DictReader(io.StringIO(site.run("actions")))]
            without = ",".join(name for name in site.actions if name not in ACTIONS)
            site.run("corpus", "add", "in", "--name=mine", "--license=MIT")
            common = ["mine", "--episodes=6", f"--length={LENGTH}", f"--without={without}"]
            site.run("run", *common, "--name=all", f"--observe={OBSERVE}")
            site.run("run", *common, "--name=once", "--policy=no-repeat", "--reward=ir-count")
            yield site
        finally:
            up.terminate()


def expected_steps(site, run="all"):
    last = "step = max(step) OVER (PARTITION BY s.program, episode)"
    steps = site.sql(
        f"""SELECT s.program, episode, step, b.autophase AS observation, action,
                   probability, reward, a.autophase AS next_observation,
                   status <> 'ok' AS terminated, status = 'ok' AND {last} AS truncated, status,
                   changed, state_before, state_after, cost_before, cost_after
            FROM steps s
            JOIN states b ON (b.run, b.program, b.id) = (s.run, s.program, state_before)
            LEFT JOIN states a ON (a.run, a.program, a.id) = (s.run, s.program, state_after)
            WHERE s.run = '{run}'"""
    )
    return [{**step, "action_index": site.actions.index(step["action"])} for step in steps]


@pytest.fixture(scope="module")
def expected(site):
    """Each table as SQL shows it."""
    tables = {
        "steps": expected_steps(site),
        "states": site.sql(
            """SELECT program, id, ir_count, text_size, data_size, bss_size, executed, est_cycles, autophase,
                      instcount, profile, function_profile, function_cycles, probe, ir, guards, guards_failed
               FROM states WHERE run = 'all'"""
        ),
        "episodes": site.sql(
            """SELECT program, episode, actions, status, start_cost, final_cost, final_state, detail
               FROM episodes WHERE run = 'all'"""
        ),
        "programs": site.sql(
            """SELECT program, program_id, license, ir_count, start_state, start_cost, o3_cost, oz_cost,
                      best_cost, best_actions
               FROM run_programs JOIN programs ON (name, id) = (program, program_id) WHERE run = 'all'"""
        ),
    }
    assert {step["status"] for step in tables["steps"]} == {"ok", "wrong_output"}
    return tables


def in_order(rows):
    return sorted(
        rows, key=lambda row: (row["program"], row.get("id") or (row.get("episode"), row.get("step")))
    )


def named_state(site, state, names):
    """Gives the sparse vectors the form that they have in SQL."""
    counters = zip(state["function_profile_indices"], state["function_profile_counts"], strict=True)
    functions = zip(state["function_names"], state["function_profile_lengths"], strict=True)
    profile = zip(state["profile_indices"], state["profile_counts"], strict=True)
    probe = zip(state["probe_actions"], state["probe_changes"], strict=True)
    return {
        **state,
        "profile": {names[index]: count for index, count in profile},
        "function_profile": {
            function: {names[index]: count for index, count in (next(counters) for _ in range(length))}
            for function, length in functions
        },
        "function_cycles": dict(zip(state["function_cycles_names"], state["function_cycles"], strict=True)),
        "probe": {site.actions[action]: change for action, change in probe},
    }


def files(folder, table):
    return sorted(str(path) for path in (folder / table).iterdir())


def with_pyarrow(folder, table, _):
    return pq.read_table(folder / table).to_pylist()


def with_duckdb(folder, table, format):
    reader = {"parquet": "read_parquet(?)", "jsonl": "read_json(?)", "csv": "read_csv(?, union_by_name=true)"}
    return duckdb.sql(f"FROM {reader[format]}", params=[files(folder, table)]).to_arrow_table().to_pylist()


def with_datasets(folder, table, _):
    # The steps are the default.
    name = None if table == "steps" else table
    loaded = datasets.load_dataset(str(folder), name, cache_dir=folder.parent / "cache")
    assert list(loaded) == SPLITS
    return [row for split in loaded.values() for row in split]


def from_csv(row):
    """Lists are JSON in CSV."""
    return {name: json.loads(cell) if str(cell).startswith("[") else cell for name, cell in row.items()}


@pytest.mark.parametrize(
    ("format", "load"),
    [("parquet", with_pyarrow)]
    + [(format, load) for format in ("parquet", "jsonl", "csv") for load in (with_duckdb, with_datasets)],
)
def test_tables_have_the_values_that_sql_shows(site, expected, format, load):
    folder = site.export(format, f"--format={format}", SHARES, "--raw", "--shard-rows=50")
    assert len(files(folder, "steps")) > len(SPLITS)
    names = json.loads((folder / "phasemill.json").read_text())["features"]["profile"]
    for table, rows in expected.items():
        found = load(folder, table, format)
        found = map(from_csv, found) if format == "csv" else found
        found = [named_state(site, row, names) if table == "states" else row for row in found]
        assert [{name: row[name] for name in rows[0]} for row in in_order(found)] == in_order(rows), table


def test_a_program_is_on_one_side_in_every_table(site):
    folder = site.export("sides", SHARES)
    sides = defaultdict(set)
    for path in folder.glob("*/*.parquet"):
        for program in pq.read_table(path)["program"].to_pylist():
            sides[program].add(path.name.split("-")[0])
    assert sorted(sides) == sorted(NAMES)
    assert all(len(side) == 1 for side in sides.values())


def test_no_repeat_has_rising_probabilities(site):
    found = with_pyarrow(site.export("once", run="once"), "steps", None)
    assert in_order(found) == in_order(expected_steps(site, "once"))


def test_an_agents_open_episodes_are_exported_and_imported(site):
    site.run("run", "mine", "--name=play", "--policy=agent", "--length=3")
    plans = {"p4": [], "p5": ["dce"], "p6": ["mem2reg", "gvn-sink", "dce"], "fails": ["dce", "mem2reg"]}
    ids, results = {}, 0
    for program, actions in plans.items():
        ids[program] = site.sql(f"SELECT agent.open('me', 'play', '{program}') AS id")[0]["id"]
        for step, action in enumerate(actions, 1):
            probability = "NULL" if step == 2 else 0.1 * step
            site.sql(f"SELECT agent.submit('me', {ids[program]}, {step}, '{action}', {probability})")
        results += len(actions) + 1

    def await_results(count):
        waiting = f"WHILE (SELECT count(*) FROM agent.poll('me', 0)) < {count} LOOP PERFORM pg_sleep(0.01)"
        site.run("sql", f"SET statement_timeout = '180s'; DO $$ BEGIN {waiting}; END LOOP; END $$")

    await_results(results)
    site.sql(f"SELECT agent.fork('me', {ids['p6']}, 2)")
    await_results(results + 1)

    folder = site.export("play", "--programs", "--ir", "--split=1,0,0", run="play")
    steps = in_order(expected_steps(site, "play"))
    assert len(steps) == 8 and {None, 0.1} < {step["probability"] for step in steps}
    found = in_order(with_pyarrow(folder, "steps", None))
    assert [{name: step[name] for name in steps[0]} for step in found] == steps
    dataset = site.export("play-minari", "--format=minari", "--split=1,0,0", run="play") / "train-v0/data"
    assert sorted(len(episode) for episode in minari.MinariDataset(dataset)) == [1, 2, 2, 3]

    site.run("import", folder, "--name=replay")
    assert in_order(expected_steps(site, "replay")) == steps
    query = "SELECT program, episode, actions, status, final_cost, final_state FROM episodes WHERE run = '{}'"
    episodes = [in_order(site.sql(query.format(run))) for run in ("play", "replay")]
    assert len(episodes[0]) == 5 and episodes[0] == episodes[1]
    site.run("verify", "replay")


def test_observations_can_be_joined_and_failures_given_a_reward(site, expected):
    folder = site.export("joined", "--observation=instcount,ir-count", "--failure-reward=-2")
    states = {(state["program"], state["id"]): state for state in expected["states"]}
    for step, known in zip(
        in_order(with_pyarrow(folder, "steps", None)), in_order(expected["steps"]), strict=True
    ):
        state = states[step["program"], step["state_before"]]
        assert step["observation"] == [state["ir_count"], *state["instcount"]]
        assert step["reward"] == (-2 if step["terminated"] else known["reward"])
    features = json.loads((folder / "phasemill.json").read_text())["features"]
    names = site.sql("SELECT name FROM features WHERE observation = 'instcount' ORDER BY index")
    assert features["observation"] == ["ir_count", *(row["name"] for row in names)]


def nan_as_none(values):
    return [None if math.isnan(value) else value for value in values]


def test_minari_has_the_values_that_sql_shows(site, expected, monkeypatch):
    folder = site.export("minari", "--format=minari", SHARES, "--observation=autophase,profile")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    counters = site.sql("SELECT name, index FROM features WHERE observation = 'profile'")
    places = {row["name"]: 56 + row["index"] for row in counters}
    vectors = {}
    for state in expected["states"]:
        vector = vectors[state["program"], state["id"]] = state["autophase"] + [0] * len(places)
        for name, count in state["profile"].items():
            vector[places[name]] = count
    episodes = defaultdict(list)
    for step in in_order(expected["steps"]):
        episodes[step["program"], step["episode"]].append(step)

    for split in SPLITS:
        dataset = minari.load_dataset(f"{split}-v0")
        assert dataset.action_space.n == len(site.actions)
        assert dataset.total_steps == sum(len(episode) for episode in dataset)
        abouts = dataset.storage.get_episode_metadata(dataset.episode_indices)
        for episode, about in zip(dataset, abouts, strict=True):
            steps = episodes.pop((about["program"], about["episode"]))
            column = {name: [step[name] for step in steps] for name in steps[0]}
            states = [steps[0]["state_before"], *column["state_after"]]
            observations = [vectors[about["program"], id] if id else [-1] * (56 + 4176) for id in states]
            assert np.array_equal(episode.observations, observations)
            assert all(observation in dataset.observation_space for observation in episode.observations)
            assert episode.actions.tolist() == column["action_index"]
            assert nan_as_none(episode.rewards) == column["reward"]
            assert episode.terminations.tolist() == column["terminated"]
            assert episode.truncations.tolist() == column["truncated"]
            assert episode.infos["status"].tolist() == ["ok", *column["status"]]
            assert episode.infos["state"].tolist() == [id or "" for id in states]
            assert nan_as_none(episode.infos["cost"]) == [steps[0]["cost_before"], *column["cost_after"]]
            assert nan_as_none(episode.infos["probability"]) == [None, *column["probability"]]
    assert not episodes
    assert set(minari.list_local_datasets()) == {f"{split}-v0" for split in SPLITS}


def test_ir_is_the_same_in_minari_and_in_parquet(site):
    options = ["--ir", "--split=1,0,0", "--workers=1"]
    steps = with_pyarrow(site.export("ir", *options), "steps", None)
    dataset = minari.MinariDataset(site.export("ir-minari", "--format=minari", *options) / "train-v0/data")
    texts = [episode.infos["ir"].tolist() for episode in dataset]
    assert [text for episode in texts for text in episode[:-1]] == [step["ir_before"] for step in steps]
    assert [text or None for episode in texts for text in episode[1:]] == [step["ir_after"] for step in steps]
    assert "define" in steps[0]["ir_before"]


def change(table, column, value):
    def edit(tables):
        row = next(row for row in reversed(tables[table]) if row.get("status", "ok") == "ok")
        row[column] = value(row[column]) if callable(value) else value

    return edit


def with_file(path):
    return lambda tables: tables["programs"][-1].update(file_paths=[path], file_contents=[b"text"])


def with_other_bitcode(tables):
    tables["programs"][-1]["bitcode"] = tables["programs"][0]["bitcode"]


FORGERIES = [
    (with_file("../escaped"), "`../escaped` is not inside its working folder"),
    (with_file("/absolute"), "`/absolute` is not inside its working folder"),
    (with_file("harmless"), "do not have its id"),
    (with_other_bitcode, "its bitcode is not its start state"),
    (change("programs", "bitcode", lambda bitcode: bitcode[:200]), "not valid LLVM IR or bitcode"),
    (change("programs", "libraries", ["./own.so"]), "is a path"),
    (change("programs", "program_id", "0" * 32), "do not have its id"),
    (change("programs", "best_cost", 1), "best_cost"),
    (lambda tables: tables["programs"].pop(), "is out of place"),
    (change("states", "autophase", [1]), "does not have 56 elements"),
    (change("states", "profile_indices", lambda indices: [*indices[:-1], 4176]), "its profile is not valid"),
    (change("states", "episode", 99), "does not lead to it"),
    (lambda tables: tables["states"].append(tables["states"][-1]), "is listed twice"),
    (change("episodes", "actions", lambda actions: ["nonesuch", *actions[1:]]), "no action `nonesuch`"),
    (change("episodes", "final_cost", 1), "its final_cost does not agree"),
    (change("steps", "probability", 0.5), "its probability does not agree"),
    (change("states", "est_cycles", lambda cost: cost + 1), "its cost is not that of its state"),
    (change("steps", "reward", 0.75), "its reward does not agree"),
    (change("steps", "observation", lambda vector: [vector[0] + 1, *vector[1:]]), "its observation does not"),
    (change("steps", "state_before", "f" * 32), "its state_before does not agree"),
    (lambda tables: tables["steps"].pop(), "some of its steps are missing"),
    (lambda tables: tables["steps"].append(tables["steps"][-1]), "is out of place"),
]


def forge(site, folder, edit):
    """Copies an export with an edit to its rows, and gives it checksums that match."""
    shutil.copytree(site.export("carried", "--programs", "--split=1,0,0"), folder)
    manifest = json.loads((folder / "phasemill.json").read_text())
    originals = {table: pq.read_table(folder / table) for table in TABLES}
    tables = {table: original.to_pylist() for table, original in originals.items()}
    edit(tables)
    for shard in manifest["files"]:
        path, table = folder / shard["path"], shard["table"]
        pq.write_table(pa.Table.from_pylist(tables[table], originals[table].schema), path, compression="zstd")
        shard["xxh128"] = xxhash.xxh3_128_hexdigest(path.read_bytes())
    (folder / "phasemill.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize(("edit", "complaint"), FORGERIES, ids=[complaint for _, complaint in FORGERIES])
def test_what_an_export_claims_is_checked(site, tmp_path, edit, complaint):
    folder = forge(site, tmp_path / "forged", edit)
    counts = ", ".join(
        f"(SELECT count(*) FROM store.{table}) AS {table}" for table in ("run", "content", "state")
    )
    before = site.sql(f"SELECT {counts}")
    assert complaint in site.run("import", folder, "--name=forged", code=1)
    assert site.sql(f"SELECT {counts}") == before


def test_an_export_that_was_only_rewritten_is_imported(site, tmp_path, expected):
    site.run("import", forge(site, tmp_path / "rewritten", lambda _: None), "--name=rewritten")
    assert len(site.sql("SELECT step FROM steps WHERE run = 'rewritten'")) == len(expected["steps"])


def test_the_manuals_examples_run(site, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/datasets.md").read_text()
    monkeypatch.chdir(site.folder)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", site.folder / "cache")
    monkeypatch.setenv("MINARI_DATASETS_PATH", "first-data")
    tables, episodes = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (query,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    names = {}
    site.run("export", "all", "-o", "first-data", "--split=1,0,0")
    exec(tables, names)
    assert len(duckdb.sql(query).fetchall()) == len(names["steps"]) > 0
    site.run("export", "all", "-o", "first-data", "--split=1,0,0", "--format=minari", "--overwrite")
    exec(episodes, names)
    assert names["dataset"].total_steps == len(names["steps"])
