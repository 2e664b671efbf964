"""What a release saved opens whole, and answers as it did under that release."""

import json

import pytest
from saved_cases import CASES, SAVED, answers, predicted

import gdbscan as gd

FILES = [
    pytest.param(path.with_name(f"{name}.gdbscan"), given, id=f"{path.parent.name}-{name}")
    for path in sorted(SAVED.glob("*/answers.json"))
    for name, given in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize(("path", "given"), FILES)
def test_a_released_file_gives_the_released_answers(path, given, tmp_path):
    if "command" in given:
        assert predicted(path, tmp_path) == given["command"]
        return
    case = CASES[path.stem]
    result = gd.load(path, **case.own or {})
    assert answers(result, case.new, case.by) == given
    result.save(again := tmp_path / "again.gdbscan")
    assert answers(gd.load(again, **case.own or {}), case.new, case.by) == given


def test_every_case_has_a_file():
    assert CASES.keys() <= {file.values[0].stem for file in FILES}
