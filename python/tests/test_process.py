"""Whole Python processes: the private server's life, the wheel, and the manual's examples."""

import importlib.metadata
import re
import signal
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from pathlib import Path

import pytest
from harness import BINARY, ENVIRONMENT, evaluated, until
from packaging.requirements import Requirement

import phasemill

PACKAGE = Path(__file__).resolve().parent.parent

THREADS_AND_FORKS = """
import os, sys, threading
import phasemill

def make():
    return phasemill.PhasemillEnv(programs=sys.argv[1], reward="ir-count", patience=5)

envs = []
threads = [threading.Thread(target=lambda: envs.append(make())) for _ in range(2)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
env, other = envs
assert env.run == other.run
env.reset()

if os.fork() == 0:
    own = make()
    assert own.run == env.run and own.reset()[1]["status"] == "ok"
    try:
        env.step(0)
    except phasemill.PhasemillError:
        sys.exit(0)
    sys.exit(1)
assert os.wait()[1] == 0

print(env.step("mem2reg")[4]["changed"], flush=True)
# This child outlives its parent, and must not keep the server.
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
sys.stdin.read()
"""


def environment(home):
    return {**ENVIRONMENT, "PHASEMILL_BINARY": str(BINARY), "PHASEMILL_HOME": str(home)}


def commands_under(home):
    """The living processes, Python apart, that have this home in their environment or as their folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            words = (process / "cmdline").read_text().split("\0")
            variables = (process / "environ").read_bytes().split(b"\0")
            ours = f"PHASEMILL_HOME={home}".encode() in variables or (
                process / "cwd"
            ).readlink().is_relative_to(home)
            if ours and words[0] != sys.executable:
                found.append(words[1:-1])
    return found


def test_one_server_outlives_threads_and_forks_and_not_a_killed_python(tmp_path, programs):
    command = [sys.executable, "-c", THREADS_AND_FORKS, programs / "gcd.c"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(tmp_path), text=True, **pipes) as python:
        assert python.stdout.readline() == "True\n"
        assert commands_under(tmp_path).count(["up", "--local"]) == 1
        python.send_signal(signal.SIGKILL)
        until(lambda: not commands_under(tmp_path))


def test_a_server_that_cannot_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("PHASEMILL_DATABASE_URL", raising=False)
    monkeypatch.setenv("PHASEMILL_HOME", str(tmp_path / "file"))
    with pytest.raises(phasemill.UnavailableError, match=r"did not start.*Not a directory"):
        phasemill.PhasemillEnv()


def link_dependencies(name, site_packages, extras=()):
    """Only those that are declared, and from this environment, so that the test needs no network."""
    for needed in map(Requirement, importlib.metadata.requires(name) or []):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found = importlib.metadata.distribution(needed.name)
            for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
                if not (site_packages / top).exists():
                    (site_packages / top).symlink_to(found.locate_file(top))
            link_dependencies(needed.name, site_packages, needed.extras)


def test_the_wheel_works_in_a_clean_environment_and_leaves_nothing_running(tmp_path, programs):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.check_call([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, PACKAGE])
    clean, home = tmp_path / "clean", tmp_path / "home"
    venv.create(clean, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(clean)}))
    link_dependencies("phasemill", site_packages)
    python, (wheel,) = clean / "bin/python", tmp_path.glob("*.whl")
    subprocess.check_call([*pip, "--python", python, "install", "--no-index", wheel])
    assert (site_packages / "phasemill/py.typed").exists()

    script = """if True:
        import sys, gymnasium
        env = gymnasium.make("phasemill:Phasemill-v0", programs=sys.argv[1], reward="ir-count")
        env.reset()
        print(env.step(4)[4]["cost"], sys.modules["phasemill"].__file__)"""
    # The binary is found as an installed one is.
    settings = {**ENVIRONMENT, "PHASEMILL_HOME": str(home), "PATH": f"{BINARY.parent}:{ENVIRONMENT['PATH']}"}
    command = [python, "-I", "-W", "error", "-c", script, programs / "gcd.c"]
    ended = subprocess.run(command, env=settings, cwd=tmp_path, capture_output=True, text=True)
    cost = evaluated(programs / "gcd.c", ["mem2reg"], "ir-count")["ir_count"]
    assert (ended.stdout, ended.stderr) == (f"{cost} {site_packages}/phasemill/__init__.py\n", "")
    assert commands_under(home) == []


@pytest.mark.parametrize("page", ["README.md", "../docs/python.md", "../docs/from-compilergym.md"])
def test_the_manuals_examples_run(local, monkeypatch, page):
    monkeypatch.setenv("PHASEMILL_DATABASE_URL", local.url)
    examples = re.findall(r"```python\n(.*?)```", (PACKAGE / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
