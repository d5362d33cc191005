"""./dev lint checks a source again exactly when something that it depends on has changed."""

import pytest

from scripts.lint_record import Record

FILES = {
    ".clang-tidy": "",
    ".clang-format": "",
    "scripts/conda-packages.txt": "",
    "scripts/tidy.py": "",
    "src/a/user.cpp": '#include "a/near.h"\n#include <vector>\n#include "beside.h"\n',
    "src/a/beside.h": "",
    "src/a/near.h": '#include <pumice/far.h>\n#include "a/near.h"\n',
    "src/a/unrelated.h": "",
    "include/pumice/far.h": "",
}


@pytest.fixture
def record(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return lambda: Record(tmp_path, tmp_path / "linted.json")


@pytest.mark.parametrize("changed", FILES)
def test_a_change(record, tmp_path, changed):
    first = record()
    assert first.is_new("src/a/user.cpp", "-O2")
    first.note_passed("src/a/user.cpp")
    assert not record().is_new("src/a/user.cpp", "-O2")
    assert record().is_new("src/a/user.cpp", "-O3")
    (tmp_path / changed).write_text(FILES[changed] + "// more\n")
    assert record().is_new("src/a/user.cpp", "-O2") == ("unrelated" not in changed)


def test_a_failure_or_an_edit_during_the_check_leaves_a_file_new(record, tmp_path):
    first = record()
    assert first.is_new("src/a/user.cpp", "")
    assert record().is_new("src/a/user.cpp", "")
    (tmp_path / "src/a/beside.h").write_text("// more\n")
    first.note_passed("src/a/user.cpp")
    assert record().is_new("src/a/user.cpp", "")
