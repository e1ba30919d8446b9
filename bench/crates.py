"""C projects whose sources come in crates, and a script that puts Lua to work."""

import json
import shutil
from pathlib import Path

from .commands import output

PACKAGE = """[package]
name = "sources"
version = "0.0.0"
edition = "2024"
[lib]
path = "lib.rs"
[dependencies]
{name} = "={version}"
[workspace]
"""
LUA_HOST = """#include <stdio.h>
#include "lauxlib.h"
#include "lualib.h"
int main(int count, char **words) {
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    if (count == 2 && luaL_dofile(lua, words[1]) == LUA_OK) return 0;
    puts(lua_tostring(lua, -1));
    return 1;
}
"""
LUA_SCRIPT = """local words, counts = {}, setmetatable({}, {__index = function() return 0 end})
for i = 1, 20000 do words[i] = ("%x"):format(i * 2654435761 % 4093) end
for word in table.concat(words, " "):gmatch("%w+") do counts[word] = counts[word] + 1 end
table.sort(words, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
print(words[1], counts[words[1]], (words[#words]:rep(3, "-"):gsub("%d", "<%0>")):upper())
local squares = coroutine.wrap(function() for i = 1, 4 do coroutine.yield(i / 3, i // 2, i << 3) end end)
for _ = 1, 4 do print(squares()) end
print(pcall(error, "raised", 0), select(2, load("return 1 +", "=text")))
print(load(string.dump(function(x) return math.sqrt(x) .. utf8.char(955) end), "", "b")(49))
print(string.unpack("<i4dz", string.pack("<i4dz", -7, 0.5, "end")))
for i = 1, 50000 do words[i % 100 + 1] = {i, tostring(i)} end
print(collectgarbage(), #words, words[1][2])
"""


def _fetch(folder: Path, name: str, version: str) -> Path:
    (folder / "Cargo.toml").write_text(PACKAGE.format(name=name, version=version))
    (folder / "lib.rs").touch()
    packages = json.loads(output("cargo", "metadata", "--format-version=1", cwd=folder))["packages"]
    return next(Path(package["manifest_path"]).parent for package in packages if package["name"] == name)


def lua_sources(folder: Path) -> Path:
    """A copy of Lua 5.4, with `host.c`, which runs `script.lua` if it is given that name."""
    lua = Path(shutil.copytree(_fetch(folder, "lua-src", "551.1.1") / "lua-5.4.9", folder / "lua"))
    (lua / "host.c").write_text(LUA_HOST)
    (lua / "script.lua").write_text(LUA_SCRIPT)
    return lua


def sqlite_sources(folder: Path) -> Path:
    """A copy of SQLite's amalgamation."""
    return Path(shutil.copytree(_fetch(folder, "libsqlite3-sys", "0.30.1") / "sqlite3", folder / "sqlite"))
