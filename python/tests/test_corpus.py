"""ComPile's Parquet files, as pyarrow writes them."""

import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import BINARY, ENVIRONMENT


def bitcode(number):
    text = f"define i32 @answer() {{ ret i32 {number} }}"
    return subprocess.check_output(["llvm-as-22"], input=text.encode())


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip", "none"])
def test_rows_keep_their_licence_origin_and_language(local, tmp_path, compression):
    site = local.unserved(f"table_{compression}")
    rows = [
        (bitcode(1), "MIT OR Apache-2.0", "https://example.org/one.git", "rust"),
        (b"no bitcode", "MIT", "https://example.org/broken", "c"),
        (bitcode(2), None, "two", "cpp"),
        (bitcode(1), "MIT OR Apache-2.0", "https://example.org/one.git", "rust"),
    ]
    names = ["content", "license_expression", "package_source", "language"]
    table = pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)) | {"other": [[1]] * 4})
    pq.write_table(table, tmp_path / "shard.parquet", compression=compression, row_group_size=3)

    command = [BINARY, "corpus", "add", tmp_path / "shard.parquet"]
    added = subprocess.run(command, env=ENVIRONMENT | site.settings, capture_output=True, text=True)
    assert "row 2 of" in added.stderr and "2 added" in added.stdout, added
    programs = site.sql("SELECT split_part(name, '/', 1), license, source, language FROM programs ORDER BY 1")
    assert [tuple(program.values()) for program in programs] == [
        ("one", "MIT OR Apache-2.0", "https://example.org/one.git", "rust"),
        ("two", None, "two", "c++"),
    ]
    listed = site.run("corpus", "list", "shard", "--license", "MIT").splitlines()
    assert [line.split("/")[0] for line in listed[1:]] == ["one"]
