"""A saved folder is one model, whatever was there before and whatever happens meanwhile."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import transformers
from decoders import decoder
from test_cli import execute
from test_llm_folders import STORED, TEMPLATE, byte_tokenizer

import pumice
from pumice.llm import LanguageModel
from pumice.llm._model import is_saved

TOKENS = json.loads((STORED / "tokens.json").read_text())
TEMPLATES = {"int8": TEMPLATE, "int4": None}


def tokenizer_of(kind):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = TEMPLATES[kind]
    tokenizer.add_tokens([kind])
    return tokenizer


@pytest.fixture(scope="module")
def models():
    """Two that differ in their weights and tokenizers. Only one has a chat template."""
    both = {kind: LanguageModel.load(STORED / kind) for kind in TEMPLATES}
    for kind, model in both.items():
        model.tokenizer = tokenizer_of(kind)
    return both


def kind_in(folder):
    """Which of the two the folder has, in every part."""
    lm = LanguageModel.load(folder)
    (kind,) = lm.tokenizer.get_added_vocab()
    assert lm.tokenizer.chat_template == TEMPLATES[kind]
    assert list(lm.generate([7], 12, stop_ids=())) == TOKENS[kind]
    return kind


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_nothing_of_an_older_model_stays_and_other_files_do(models, tmp_path):
    models["int8"].save(tmp_path)
    (tmp_path / "notes").mkdir()
    others = {"notes/a.txt": b"mine", "vocab.txt": b"too", "added_tokens.json": b'{"x": 300}'}
    for name, data in others.items():
        (tmp_path / name).write_bytes(data)
    models["int4"].save(tmp_path)
    assert kind_in(tmp_path) == "int4"
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template is None
    LanguageModel.load(STORED / "int8").save(tmp_path)
    assert LanguageModel.load(tmp_path).tokenizer is None
    assert contents(tmp_path).keys() == {"pumice.json", "model.pumice", *others}
    assert others.items() < contents(tmp_path).items()


def test_a_file_that_was_edited_counts_and_is_set_aside(models, tmp_path):
    models["int8"].save(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("edited")
    (tmp_path / "chat_template.jinja.old").write_text("older")
    assert LanguageModel.load(tmp_path).tokenizer.chat_template == "edited"
    models["int4"].save(tmp_path)
    assert kind_in(tmp_path) == "int4"
    kept = {path.name: path.read_text() for path in tmp_path.glob("chat_template*")}
    assert kept == {"chat_template.jinja.old": "older", "chat_template.jinja.old2": "edited"}


def test_a_folder_that_does_not_list_its_tokenizer(models, tmp_path):
    folder = shutil.copytree(STORED / "int8", tmp_path / "released")
    tokenizer_of("int8").save_pretrained(folder)
    before = contents(folder)
    LanguageModel.load(folder).save(folder)
    assert (kind_in(folder), contents(folder).keys()) == ("int8", before.keys())

    folder = shutil.copytree(STORED / "int8", tmp_path / "again")
    tokenizer_of("int8").save_pretrained(folder)
    models["int4"].save(folder)
    assert kind_in(folder) == "int4"
    for name in ("chat_template.jinja", "tokenizer.json"):
        assert contents(folder)[f"{name}.old"] == before[name]


def test_a_checkpoint_takes_only_its_own_model(models, tmp_path):
    decoder(num_hidden_layers=1).save_pretrained(tmp_path)
    tokenizer_of("int8").save_pretrained(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(pumice.Error, match=r"tokenizer\.json is another tokenizer's"):
        models["int4"].save(tmp_path)
    assert contents(tmp_path) == before

    lm = LanguageModel.from_pretrained(tmp_path, max_length=8)
    (tmp_path / "chat_template.jinja").write_text("changed since")
    lm.save(tmp_path)
    assert LanguageModel.load(tmp_path).tokenizer.chat_template == TEMPLATE
    LanguageModel.load(STORED / "int8").save(tmp_path)
    del before["chat_template.jinja"]
    assert {*before.values(), b"changed since"} < set(contents(tmp_path).values())


def test_a_loaded_model_outlives_its_folder(models, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    models["int8"].save(source)
    lm = LanguageModel.load(source)
    models["int4"].save(source)
    lm.save(copy)
    lm.save(source)
    assert (kind_in(copy), kind_in(source)) == ("int8", "int8")
    shutil.rmtree(source)
    assert lm.tokenizer.chat_template == TEMPLATE
    lm.save(source)
    assert kind_in(source) == "int8"


@pytest.mark.parametrize("change", ["copied over", "emptied", "one bit"])
def test_weights_that_were_overwritten_in_place_are_not_saved(models, tmp_path, change):
    source, target = tmp_path / "source", tmp_path / "target"
    models["int8"].save(source)
    models["int4"].save(target)
    lm, before = LanguageModel.load(source), contents(target)
    if change == "copied over":
        shutil.copytree(target, source, dirs_exist_ok=True)
        assert kind_in(source) == "int4"
    else:
        data = bytearray((source / "model.pumice").read_bytes())
        data[1000] ^= 1
        (source / "model.pumice").write_bytes(data if change == "one bit" else b"")
    with pytest.raises(pumice.Error, match=r"model\.pumice was overwritten"):
        lm.save(target)
    assert contents(target) == before
    assert list(lm.generate([7], 12, stop_ids=())) == TOKENS["int8"]


def test_the_archive_of_another_save_is_refused(models, tmp_path):
    models["int8"].save(tmp_path)
    shutil.copy(STORED / "int4" / "model.pumice", tmp_path)
    with pytest.raises(pumice.Error, match=r"not saved with this pumice\.json"):
        LanguageModel.load(tmp_path)


def test_listed_files_lie_within_the_folder(models, tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "outside"
    outside.write_text("mine")
    models["int8"].save(folder)
    settings = json.loads((folder / "pumice.json").read_text())
    (folder / "pumice.json").write_text(json.dumps(settings | {"tokenizer": {"../outside": ""}}))
    with pytest.raises(pumice.Error, match="cannot be the name"):
        LanguageModel.load(folder)
    models["int4"].save(folder)
    assert (kind_in(folder), outside.read_text()) == ("int4", "mine")


def test_saves_and_loads_at_once(models, tmp_path):
    models["int8"].save(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(models[kind].save, tmp_path) for kind in [*models] * 5]
        assert {kind_in(tmp_path) for _ in range(3)} <= models.keys()
        for save in saves:
            save.result()


def test_a_save_that_is_killed_at_any_step(models, tmp_path):
    killer = tmp_path / "killer.so"
    execute("c++", "-shared", "-fPIC", "-o", killer, Path(__file__).with_name("killed_at_step.cpp"))
    for kind, model in models.items():
        model.save(tmp_path / kind)
    code = "import sys, pumice.llm; pumice.llm.LanguageModel.load(sys.argv[1]).save(sys.argv[2])"
    found = []
    for step in itertools.count(1):
        folder = shutil.copytree(tmp_path / "int8", tmp_path / f"killed {step}")
        variables = {"KILL_FOLDER": str(folder), "KILL_STEP": str(step), "PUMICE_VALIDATE": ""}
        status = subprocess.call(
            [sys.executable, "-c", code, tmp_path / "int4", folder],
            env=os.environ | variables | {"LD_PRELOAD": str(killer)},
        )
        assert is_saved(folder)
        found.append(kind_in(folder))
        if status == 0:
            break
        assert status == -signal.SIGKILL
        models["int8"].save(folder)
        assert sorted(os.listdir(folder)) == sorted(os.listdir(tmp_path / "int8"))
    assert found == sorted(found, reverse=True)
    assert min(found.count("int8"), found.count("int4")) > 3
