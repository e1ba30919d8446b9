"""Checks that `autophase` and `instcount` are CompilerGym's values, on the same bitcode."""

import argparse
import itertools
import json
import sys
from pathlib import Path

from . import paths
from .commands import BenchError, output
from .programs import MEDIUM, SMALL, Programs, count_instructions, zlib_example
from .rivals import CompilerGym


def reads_alike(compilergym: CompilerGym, bitcode: Path) -> bool:
    """LLVM 22 reads the kinds of constant expression that it has dropped as instructions."""
    old, new = (output(tool, bitcode, "-o", "-") for tool in (compilergym.llvm_dis, "llvm-dis-22"))
    return count_instructions(old) == count_instructions(new)


def differences(binary: Path, compilergym: CompilerGym, bitcode: Path) -> list[str]:
    ours = json.loads(output(binary, "eval", bitcode, "--observe=autophase,instcount", "--json"))
    if ours["status"] != "ok":
        return [f"the status is {ours['status']}"]
    return [
        f"{name}[{index}] is {value}, and CompilerGym has {expected}"
        for name, theirs in compilergym.features(bitcode).items()
        for index, (value, expected) in enumerate(itertools.zip_longest(ours[name], theirs))
        if value != expected
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    paths.add_options(parser)
    args = parser.parse_args()
    compilergym = CompilerGym(args.peers)
    compilergym.install()
    programs = Programs(args.inputs, compilergym.clang)
    csmith = programs.csmith(MEDIUM, 4) + programs.csmith(SMALL, 2)
    csmith = [source for source in csmith if reads_alike(compilergym, programs.llvm_10_bitcode(source))]
    status = 0
    for source in [zlib_example("enough"), *csmith, programs.stb("stb_image")]:
        found = differences(args.phasemill, compilergym, programs.llvm_10_bitcode(source))
        print(f"{source.stem}: the features {'differ' if found else 'agree'}", *found, sep="\n  ")
        status |= bool(found)
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"error: {error}")
