"""`OptClang-v0` and its shaped reward."""

import itertools
import statistics
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from harness import evaluated

from phasemill import ShapedReward
from phasemill.shaping import function_rewards

FINISH = "--finish=default<O3>"


def test_gymnasiums_checks_pass_without_a_warning(local, programs):
    env = gymnasium.make("OptClang-v0", programs=programs, url=local.url).unwrapped
    with warnings.catch_warnings(action="error"):
        check_env(env)
    assert (env.observation_space.shape, env.action_space.n) == ((4176,), 34)


def test_an_episode_has_nine_steps_with_costs_after_o3_and_features_before(local, programs):
    env = gymnasium.make("OptClang-v0", programs=programs, url=local.url)
    env.reset(options={"program": "collatz"})
    steps = [env.step(action) for action in [4, 1] + [19] * 7]
    assert [step[1:4] for step in steps] == [(1, False, False)] * 8 + [(1, False, True)]

    observation, *_, info = steps[1]
    source, passes = programs / "collatz.c", ["mem2reg", "instcombine"]
    plain = evaluated(source, passes, "profile,function-profile,est-cycles")
    assert info["Target"] == "collatz"
    finished = evaluated(source, passes, "est-cycles,function-cycles", FINISH)
    assert info["TotalCyclesStat"] == finished["est_cycles"] != plain["est_cycles"]
    assert info["Deviation"] == info["start_cost"] / 100
    assert np.array_equal(observation, local.dense(plain["profile"]))
    assert info["Features"].keys() == {"main", "next", "rare"}
    assert np.array_equal(sum(info["Features"].values()), observation)
    shares = {name: own / finished["est_cycles"] for name, own in finished["function_cycles"].items()}
    assert 0 < shares.pop("rare") < 0.01
    assert info["FunctionUsageDict"] == pytest.approx(shares, rel=1e-3)
    # -O3 has inlined the other.
    assert shares.keys() == {"main"}


def test_a_failure_earns_minus_one_and_ends_the_episode(local, programs):
    options = {"programs": programs.parent / "fickle.c", "url": local.url, "finish": ""}
    env = ShapedReward(gymnasium.make("OptClang-v0", **options))
    env.reset()
    _, reward, terminated, _, info = env.step(4)
    assert (reward, terminated, "TotalCyclesStat" in info, info["FunctionUsageDict"]) == (-1, True, False, {})
    assert info["FunctionRewards"] == {"main": -1}

    envs = gymnasium.make_vec("OptClang-v0", 2, **options)
    envs.reset()
    assert envs.step([4, 19])[1].tolist() == [-1, 1]
    _, rewards, *_, infos = envs.step([19, 19])
    assert (rewards.tolist(), infos["FunctionUsageDict"].tolist()) == ([0, 1], [{"main": 1}] * 2)


def info(cost, **shares):
    features = dict.fromkeys(["hot", "cold"])
    return {"TotalCyclesStat": cost, "Deviation": 10, "FunctionUsageDict": shares, "Features": features}


@pytest.mark.parametrize(
    ("new", "hot", "cold"),
    [
        # S = 100 / 20 = 5. hot: 200 * 5 * (500 - 360) / 500. cold: 20 * 5 * 100 / 1000.
        (info(900, hot=0.4), 280, 10),
        # S = 1, in full. hot: 200 * (500 - 490) / 500. cold: 20 * 20 / 1000.
        (info(980, hot=0.5), 4, 0.4),
        # S = 0.5, halved. hot: 200 * 0.25 * (500 - 495) / 500. cold: 20 * 0.25 * 10 / 1000.
        (info(990, hot=0.5), 0.5, 0.05),
        # S = 0.4, and a tenth of that. hot: 200 * 0.04 * (500 - 504) / 500. cold: 20 * 0.04 * -8 / 1000.
        (info(1008, hot=0.5), -0.064, -0.0064),
        # Each is listed only once, so both get 20 * 5 * -100 / 1000.
        (info(1100, cold=0.9), -10, -10),
        (info(1000, hot=0.1), 0, 0),
    ],
)
def test_worked_examples_of_the_shaped_reward(new, hot, cold):
    assert function_rewards(info(1000, hot=0.5), new) == pytest.approx({"hot": hot, "cold": cold})


def test_the_shaped_reward_pays_for_a_round_trip():
    """The manual warns of this."""
    trip = [info(cost, hot=1) for cost in (1000, 1008, 1016, 1024, 1000)]
    earned = [function_rewards(old, new)["hot"] for old, new in itertools.pairwise(trip)]
    assert sum(earned) == pytest.approx(5.43, abs=0.01)


def test_the_wrapper_shapes_each_step_from_the_one_before(local, programs):
    env = ShapedReward(gymnasium.make("OptClang-v0", programs=programs, url=local.url, finish=""))
    _, old = env.reset(options={"program": "collatz"})
    for action, sign in (4, 1), (4, 0), (20, -1):
        _, reward, *_, new = env.step(action)
        assert new["FunctionRewards"] == function_rewards(old, new)
        assert reward == statistics.fmean(new["FunctionRewards"].values())
        assert np.sign(reward) == sign
        old = new


def test_a_measured_cost_has_a_measured_deviation(local, programs):
    env = gymnasium.make("OptClang-v0", programs=programs / "gcd.c", url=local.url, reward="runtime")
    _, start = env.reset()
    query = "SELECT runtime_samples FROM states WHERE run = %s AND id = %s"
    (row,) = local.sql(query, env.unwrapped.run, start["state"])
    assert env.step(19)[4]["Deviation"] == pytest.approx(statistics.stdev(row["runtime_samples"]))
