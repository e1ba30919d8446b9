"""`evaluate` scores each proposal as `phasemill eval` does, whatever the others are like."""

import itertools

import pytest
from harness import evaluated

import phasemill
from phasemill import scoring


def test_scores_equal_those_of_eval_however_a_sequence_is_spelt(local, programs):
    source = programs / "gcd.c"
    spellings = [
        ["mem2reg", "instcombine"],
        (4, 1),
        "mem2reg,instcombine",
        " -mem2reg  --instcombine\r\n",
        "-passes='mem2reg, instcombine'",
    ]
    *scores, empty = phasemill.evaluate(source, [*spellings, ""], reward="text-size", url=local.url)
    start, cost = (evaluated(source, passes, "text-size")["text_size"] for passes in ([], spellings[0]))
    (score,) = set(scores)
    assert (score.status, score.start_cost, score.cost) == ("ok", start, cost)
    assert (score.reward, score.actions) == ((start - cost) / start, ("mem2reg", "instcombine"))
    assert (empty.status, empty.cost, empty.reward) == ("ok", start, 0)

    (relative,) = phasemill.evaluate(
        source, spellings[:1], reward="text-size", relative_to="Oz", url=local.url
    )
    assert relative.reward == (start - cost) / (start - score.oz_cost)
    assert phasemill.evaluate(source, [[]], reward="text-size", url=local.url) == [empty]


def test_bad_proposals_do_not_sink_the_batch(local, programs):
    fickle, sieve = programs.parent / "fickle.c", programs / "sieve.c"
    bad = ["Sure! Try mem2reg.", "dce," * 101, itertools.repeat("dce"), None, 7, [34], [-1], [True], [4.0]]
    bad += [[["dce"]], b"\x04", "dce\0", "\ud800", "'); DROP TABLE store.run; --", "x" * 10**6]
    sources = [fickle, *[sieve] * len(bad), sieve, fickle]
    proposals = ["early-cse,mem2reg,dce", *bad, "mem2reg", "early-cse"]
    failed, *invalid, good, safe = phasemill.evaluate(
        sources, proposals, reward="executed", failure_reward=-2, url=local.url
    )
    assert (failed.status, failed.reward, failed.cost) == ("wrong_output", -2, None)
    assert failed.actions == ("early-cse", "mem2reg")
    assert {(score.status, score.reward) for score in invalid} == {("invalid", -2)}
    assert [score.detail for score in invalid[:2]] == [
        "there is no action 'Sure!'",
        "there are more than 100 actions",
    ]
    assert max(len(score.detail) for score in invalid) < 100
    assert good.cost == evaluated(sieve, ["mem2reg"], "executed")["executed"]
    assert safe.cost == evaluated(fickle, ["early-cse"], "executed")["executed"]


def test_a_batch_too_large_for_one_call_is_split(local, programs, monkeypatch):
    run = phasemill.create_run(programs, "proposals", reward="ir-count", length=3, url=local.url)
    names = ["collatz", "gcd", "sieve"] * 9
    sequences = list(itertools.product(["sroa", "gvn", "reg2mem"], repeat=3))
    whole = phasemill.evaluate(names, sequences, run=run, url=local.url)
    monkeypatch.setattr(scoring, "MOST_ITEMS", 12)
    assert phasemill.evaluate(names, sequences, run=run, url=local.url) == whole
    rows = local.sql("SELECT program, actions, final_cost FROM episodes WHERE run = 'proposals'")
    stored = {(row["program"], tuple(row["actions"])): row["final_cost"] for row in rows}
    assert [score.cost for score in whole] == [stored[pair] for pair in zip(names, sequences, strict=True)]


def test_the_callers_own_mistakes_are_errors(local, programs):
    with pytest.raises(ValueError, match="2 programs for 3 sequences"):
        phasemill.evaluate(["a", "b"], ["", "", ""], url=local.url)
    with pytest.raises(ValueError, match="is 3 programs"):
        phasemill.evaluate(programs, ["dce"], url=local.url)
    with pytest.raises(TypeError, match="a list of sequences"):
        phasemill.evaluate(programs, "dce", url=local.url)
