"""`Phasemill-v0` gives the values that SQL and `phasemill eval` give."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from harness import evaluated

import phasemill
from phasemill import rewards
from phasemill.observations import NAMES

EVERYTHING = [name for name in NAMES if name != "runtime"]
PASSES = ["mem2reg", "mem2reg", "instcombine", "reg2mem"]


@pytest.fixture
def make(local, programs):
    def make(**options):
        defaults = {"programs": programs, "url": local.url, "reward": "ir-count", "length": len(PASSES)}
        return gymnasium.make("Phasemill-v0", **(defaults | options)).unwrapped

    return make


@pytest.mark.parametrize("options", [{}, {"observe": EVERYTHING, "render_mode": "ansi"}])
def test_gymnasiums_checks_pass_without_a_warning(make, options):
    env = make(**options)
    with warnings.catch_warnings(action="error"):
        check_env(env)
    assert env.observation_space.sample() in env.observation_space


def test_every_observation_equals_that_of_sql_and_of_eval(make, local, programs):
    env = make(observe=EVERYTHING, render_mode="ansi")
    env.reset(options={"program": "collatz"})
    steps = [env.step(action, probability=0.25) for action in PASSES]
    stored = local.steps(env.episode)
    assert [row["action"] for row in stored] == PASSES
    assert [row["changed"] for row in stored] == [True, False, True, True]

    source, measured = programs / "collatz.c", ",".join(name for name in EVERYTHING if name != "ir")
    for number, ((observation, reward, terminated, truncated, info), row) in enumerate(
        zip(steps, stored, strict=True), 1
    ):
        assert (reward, terminated, truncated) == (row["reward"], False, number == len(PASSES))
        assert (info["step"], info["changed"], info["cost"]) == (number, row["changed"], row["cost_after"])
        assert row["probability"] == 0.25
        alone = evaluated(source, PASSES[:number], measured)
        assert info["state"] == row["state_after"] == alone["state"]
        for oracle in row, alone:
            for name in "ir-count", "text-size", "executed", "est-cycles":
                assert observation[name].tolist() == [oracle[name.replace("-", "_")]]
            assert observation["guards"].tolist() == [oracle["guards"], oracle["guards_failed"]]
            for name in "autophase", "instcount":
                assert observation[name].tolist() == oracle[name]
            assert observation["probe"].tolist() == [oracle["probe"].get(name, 0) for name in env.actions]
            assert info["action_mask"].tolist() == [name in oracle["probe"] for name in env.actions]
        assert np.array_equal(observation["profile"], local.dense(alone["profile"]))
        functions = tuple((name, local.dense(own)) for name, own in sorted(alone["function_profile"].items()))
        assert data_equivalence(observation["function-profile"], functions, exact=True)
        assert {name: own.item() for name, own in observation["function-cycles"]} == alone["function_cycles"]
        # The text is the state's, since it has the state's id.
        (programs.parent / "shown.ll").write_text(observation["ir"])
        assert evaluated(programs.parent / "shown.ll", [], "ir-count")["state"] == info["state"]
    assert env.render() == observation["ir"]
    assert env.action_masks().tolist() == info["action_mask"].tolist()


@pytest.mark.parametrize("relative_to", ["start", "O3", "Oz", None])
def test_rewards_add_up_to_the_fall_in_cost_on_the_chosen_scale(make, local, relative_to):
    env = make(relative_to=relative_to)
    env.reset(options={"program": "gcd"})
    earned = sum(env.step(action)[1] for action in PASSES[:3])
    (row,) = local.sql("SELECT * FROM run_programs WHERE run = %s AND program = 'gcd'", env.run)
    start, final = row["start_cost"], local.steps(env.episode)[-1]["cost_after"]
    units = {"start": start, "O3": start - row["o3_cost"], "Oz": start - row["oz_cost"], None: 1}
    assert min(units.values()) > 0 and final < start
    assert earned == pytest.approx((start - final) / units[relative_to])


def test_a_baseline_that_gains_nothing_loses_or_failed_leaves_the_start_as_the_scale():
    start, baseline = np.full(4, 100.0), np.array([60, 100, 130, np.nan])
    assert rewards.unit("O3", start, baseline, start).tolist() == [40, 100, 100, 100]


def test_a_failure_ends_the_episode_and_takes_back_what_it_gained(make, programs):
    options = {"programs": programs.parent / "fickle.c", "reward": "executed"}
    env = make(**options)
    env.reset()
    before, gain, *_ = env.step("early-cse")
    observation, reward, terminated, truncated, info = env.step("mem2reg")
    assert gain > 0 and gain + reward == pytest.approx(-1)
    assert (terminated, truncated, info["status"], "cost" in info) == (True, False, "wrong_output", False)
    assert np.array_equal(observation, before)
    with pytest.raises(ResetNeeded):
        env.step(0)
    assert env.fork().step("dce")[4]["step"] == 2

    env = make(**options, failure_reward=-7)
    env.reset()
    assert env.step("mem2reg")[1] == -7


def test_an_action_that_would_fail_is_masked(make, tmp_path):
    source = tmp_path / "managed.ll"
    source.write_text(
        'define i32 @f(i32 %x) gc "statepoint-example" {\n %dead = mul i32 %x, 3\n ret i32 %x\n}'
    )
    env = make(programs=source, action_mask=True, without="reg2mem")
    env.reset()
    allowed = dict(zip(env.actions, env.action_masks(), strict=True))
    assert allowed["dce"] and not allowed["place-safepoints"] and not allowed["mem2reg"]
    # Nothing is left to gain, and so whatever does no harm is allowed.
    env.step("dce")
    assert np.array(env.actions)[~env.action_masks()].tolist() == ["place-safepoints"]
    assert env.step("place-safepoints")[4]["status"] == "pass_crash"


def test_a_fork_goes_its_own_way(make, local, programs):
    env = make()
    start = env.reset(options={"program": "sieve"})
    first = env.step("mem2reg")
    twin = env.fork()
    assert data_equivalence(twin.observe(), (first[0], first[4] | {"changed": False}), exact=True)
    theirs, ours = twin.step("reg2mem"), env.step("instcombine")
    for (observation, *_, info), last in (theirs, "reg2mem"), (ours, "instcombine"):
        alone = evaluated(programs / "sieve.c", ["mem2reg", last], "autophase")
        assert (observation.tolist(), info["state"]) == (alone["autophase"], alone["state"])
    assert theirs[1] == local.steps(twin.episode)[1]["reward"] < 0
    assert data_equivalence(env.fork(0).observe(), start, exact=True)

    # There are more of these than Postgres has connections, and they outlive their parent.
    forks = [env.fork(1) for _ in range(120)]
    env.close()
    assert forks[-1].observe()[1]["state"] == first[4]["state"]
    assert data_equivalence(forks[-1].step("instcombine"), ours, exact=True)


def test_a_seed_decides_the_programs(make):
    def programs(seed):
        env = make()
        return [env.reset(seed=None if number else seed)[1]["program"] for number in range(12)]

    assert programs(1) == programs(1) != programs(2)
    assert set(programs(1)) == {"collatz", "gcd", "sieve"}


def test_without_numbers_the_remaining_actions(make, local):
    env = make(without="pgo-memop-opt, instsimplify")
    assert env.action_space.n == 32
    env.reset()
    env.step(2)
    assert env.actions[2] == local.steps(env.episode)[0]["action"] == "mem2reg"


def test_the_same_settings_share_a_run_until_a_source_changes(make, tmp_path):
    source = tmp_path / "one.c"
    source.write_text("int f(int x) { return x; }")
    first = make(programs=source)
    assert (
        make(programs=str(source), relative_to="Oz").run == first.run != make(programs=source, length=2).run
    )
    source.write_text("int f(int x) { return x * x + 1; }")
    assert make(programs=source).reset()[1]["start_cost"] > first.reset()[1]["start_cost"]


def test_a_run_follows_the_default_config_its_edits_and_its_space(make, local, programs, tmp_path):
    def start(**options):
        return make(programs=programs / "gcd.c", **options).reset()[1]["start_cost"]

    plain, promoted = (
        evaluated(programs / "gcd.c", passes, "ir-count")["ir_count"] for passes in ([], ["sroa"])
    )
    assert (start(), start(edit=["before+=dce", "before=sroa"])) == (plain, promoted)
    local.run("config", "edit", "before=sroa")
    try:
        assert start() == promoted < plain
    finally:
        local.run("config", "edit", "preset=plain")

    space = tmp_path / "mine.toml"
    for actions in ["dce"], ["dce", "function(sroa,dce)"]:
        space.write_text(f"actions = {actions}")
        assert list(make(programs=programs / "gcd.c", space=str(space)).actions) == actions
    (score,) = phasemill.evaluate(
        programs / "gcd.c", ["function(sroa, dce) dce"], space=str(space), url=local.url
    )
    assert score.actions == ("function(sroa,dce)", "dce")
    env = make(programs=programs / "gcd.c", space=str(space))
    env.reset()
    assert env.step(1)[4]["changed"]


def test_a_file_that_cannot_be_imported_is_reported(make, tmp_path):
    (tmp_path / "good.c").write_text("int f(int x) { return x; }")
    (tmp_path / "bad.c").write_text("int f(")
    with pytest.warns(UserWarning, match="cannot import .*bad.c"):
        assert make(programs=tmp_path).programs == ("good",)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"observe": "Autophase"}, ValueError, "choose from .*autophase"),
        ({"relative_to": "O2"}, ValueError, "'O3'"),
        ({"lenght": 3}, TypeError, "lenght"),
        ({"programs": []}, ValueError, "empty"),
        ({"programs": "--dry-run"}, phasemill.PhasemillError, "--dry-run"),
        ({"reward": "autophase"}, phasemill.PhasemillError, "not a cost"),
        ({"run": "nothing"}, phasemill.PhasemillError, "no run for agents called `nothing`"),
    ],
)
def test_a_bad_setting_is_named(make, options, error, message):
    with pytest.raises(error, match=message):
        make(**options)


def test_a_refused_call_leaves_the_episode_as_it_was(make):
    env = make()
    with pytest.raises(ResetNeeded):
        env.step(0)
    env.reset()
    for action in -1, 34, 1.0, True, None, "mem2rge", [1, 2]:
        with pytest.raises(ValueError):
            env.step(action)
    with pytest.raises(phasemill.PhasemillError, match="probabilit"):
        env.step(0, probability=1.5)
    with pytest.raises(ValueError, match="no program `absent`"):
        env.reset(options={"program": "absent"})
    with pytest.raises(ValueError, match="no option `benchmark`"):
        env.reset(options={"benchmark": "gcd"})
    assert env.step(np.int32(4))[4]["step"] == 1
    env.close()
    with pytest.raises(ClosedEnvironmentError):
        env.step(0)
