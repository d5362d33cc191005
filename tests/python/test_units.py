import json

import pytest

from scripts.units import files_of, joined, keeps_names_private, with_each_file_alone

SECOND = "int width(long code);\nint second() { return width(1); }\n"


def unit_of(folder, first):
    (folder / "first.cpp").write_text(first)
    (folder / "second.cpp").write_text(SECOND)
    unit = folder / "Unity" / "unit.cxx"
    unit.parent.mkdir()
    unit.write_text(f'#include "{folder}/first.cpp"\n#include "{folder}/second.cpp"\n')
    entry = {"directory": str(folder), "file": str(unit), "command": f"c++ -c {unit}"}
    (folder / "compile_commands.json").write_text(json.dumps([entry]))
    return entry


@pytest.mark.parametrize(("name", "passes"), [("width", False), ("height", True)])
def test_a_private_overload_that_another_file_would_call(tmp_path, capsys, name, passes):
    first = (
        f"namespace {{ int {name}(int) {{ return 0; }} }}\nint first() {{ return {name}(1); }}\n"
    )
    assert keeps_names_private(unit_of(tmp_path, first), str(tmp_path)) == passes
    assert ("second.cpp:2" in capsys.readouterr().out) != passes


def test_each_file_of_a_unit_gets_a_command(tmp_path):
    _, *alone = with_each_file_alone([unit_of(tmp_path, "")])
    assert [entry["command"] for entry in alone] == [
        f"c++ -c {tmp_path}/{name}.cpp" for name in ("first", "second")
    ]


def test_joining_drops_only_the_includes_of_earlier_files(tmp_path):
    first, twice = "#include <map>\nint a;\n", "#include <set>\n#include <set>\nint a;\n"
    unit = unit_of(tmp_path, first)
    (tmp_path / "second.cpp").write_text("#include <map>\n" + twice)
    assert joined(files_of(unit)) == first + twice
