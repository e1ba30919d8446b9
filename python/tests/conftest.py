import pytest
from harness import Site, write_programs


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """A folder of small C programs, `collatz`, `gcd` and `sieve`, beside the file `fickle.c`."""
    return write_programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """A `phasemill up --local`."""
    with Site.up(tmp_path_factory.mktemp("home"), "--local") as site:
        yield site
