"""The native vector environment, against Gymnasium's own over lone environments."""

import gymnasium
import numpy as np
import pytest
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError, ResetNeeded
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode

import phasemill
from phasemill.client import Client

COUNT, LENGTH = 5, 3


@pytest.fixture
def options(local, programs):
    """Some episodes fail, so they do not all end together."""
    return {
        "programs": [programs, programs.parent / "fickle.c"],
        "url": local.url,
        "reward": "executed",
        "length": LENGTH,
        "observe": ["autophase", "ir"],
    }


def random_actions(envs, steps):
    useful = [envs.actions.index(name) for name in ("mem2reg", "early-cse", "instcombine", "dce")]
    return np.random.default_rng(0).choice(useful, (steps, envs.num_envs))


def assert_same_infos(ours, theirs):
    # Gymnasium leaves out what no environment has.
    assert not any(ours[name].any() for name in ours.keys() - theirs.keys() if name.startswith("_"))
    for name in (name for name in theirs if not name.startswith("_")):
        present = theirs[f"_{name}"]
        assert np.array_equal(ours[f"_{name}"], present)
        if name == "final_info":
            assert_same_infos(ours[name], theirs[name])
        elif name == "final_obs":
            assert data_equivalence(ours[name], theirs[name], exact=True)
        else:
            np.testing.assert_array_equal(ours[name][present], theirs[name][present], name, strict=True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_it_gives_what_gymnasiums_own_gives(options, mode):
    ours = gymnasium.make_vec("Phasemill-v0", COUNT, autoreset_mode=mode, **options)
    assert type(ours) is phasemill.PhasemillVectorEnv
    theirs = gymnasium.make_vec("Phasemill-v0", COUNT, "sync", {"autoreset_mode": mode}, **options)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)

    def both(call):
        (*got, our_infos), (*expected, their_infos) = call(ours), call(theirs)
        assert data_equivalence(got, expected, exact=True)
        assert got[0] in ours.observation_space
        assert_same_infos(our_infos, their_infos)
        return got

    both(lambda envs: envs.reset(seed=3))
    failures = truncations = 0
    for actions in random_actions(ours, 14):
        *_, terminated, truncated = both(lambda envs, actions=actions: envs.step(actions))
        failures, truncations = failures + terminated.sum(), truncations + truncated.sum()
        if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            both(lambda envs, ended=ended: envs.reset(options={"reset_mask": ended}))
    assert failures and truncations


def test_receiving_what_is_ready_gives_each_environment_the_same_steps(options):
    envs = gymnasium.make_vec("Phasemill-v0", COUNT, **options)
    actions = random_actions(envs, 10)
    envs.reset(seed=3)
    steps = [envs.step(batch) for batch in actions]
    expected = [[(step[1][slot], step[4]["state"][slot]) for step in steps] for slot in range(COUNT)]

    envs.reset(seed=3)
    got, due = [[] for _ in range(COUNT)], 0
    idle = list(range(COUNT))
    while idle or due:
        # They are sent one at a time, and so fall out of step.
        if idle:
            slot = idle.pop()
            envs.send([actions[len(got[slot]), slot]], [slot])
            due += 1
        if due > 1 or not idle:
            _, rewards, *_, infos = envs.receive(at_least=1)
            due -= len(rewards)
            for slot, reward, state in zip(infos["env_id"], rewards, infos["state"], strict=True):
                got[slot].append((reward, state))
                idle += [slot] * (len(got[slot]) < len(actions))
    assert got == expected


def test_a_batch_is_one_statement_even_when_some_of_it_resets(options, local, monkeypatch):
    envs = gymnasium.make_vec("Phasemill-v0", 64, **options)
    envs.reset(options={"program": ["fickle", "gcd"] * 32})
    actions = np.full(64, envs.actions.index("mem2reg"))
    assert envs.step(actions)[2].tolist() == [True, False] * 32
    statements, rows = [], Client.rows
    monkeypatch.setattr(
        Client, "rows", lambda *call, **values: statements.append(call) or rows(*call, **values)
    )
    envs.send(actions, probabilities=np.linspace(0.5, 1, 64))
    assert len(statements) == 1
    assert envs.receive()[4]["step"].tolist() == [0, 2] * 32
    assert [row["probability"] for row in local.steps(envs.episodes[-1])] == [None, 1]


def test_calls_out_of_turn_are_refused_and_a_reset_drops_what_was_sent(options):
    envs = gymnasium.make_vec("Phasemill-v0", 2, **options)
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])
    start = envs.reset(seed=0)
    with pytest.raises(NoAsyncCallError):
        envs.receive()
    for actions, env_ids in ([1], None), ([1, 34], None), ([1, 1], [0, 0]):
        with pytest.raises(ValueError):
            envs.send(actions, env_ids)
    envs.send([1, 1])
    with pytest.raises(AlreadyPendingCallError):
        envs.step([1, 1])
    assert data_equivalence(envs.reset(seed=0), start, exact=True)
    assert envs.step([0, 0])[4]["changed"].tolist() == [False, False]
